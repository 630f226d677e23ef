/* Keeps the lanes full: when a file is finished or declined, the next one takes its lane. */
#include "decoder.h"

#ifdef AVX2

/* Lanes that borrow room may hold this much together. A larger window is decoded with no other that does. */
static const size_t MOST_BORROWED = 32 << 20;

typedef struct {
    Decoder *decoder;
    Lane *lanes[LANES]; /* the busy ones first */
    int busy;
    JpegJob **next, **end;
} Schedule;

static size_t bytes_to_borrow(const JpegJob *job) {
    return job->out ? 0 : (size_t)job->window.height * job->window.width * job->channels;
}

static bool has_room_for(const Schedule *schedule, const JpegJob *job) {
    size_t held = 0, wanted = bytes_to_borrow(job);
    for (int i = 0; i < schedule->busy; i++) held += bytes_to_borrow(schedule->lanes[i]->job);
    return !held || !wanted || held + wanted <= MOST_BORROWED;
}

static void fill_lanes(Schedule *schedule) {
    while (schedule->busy < LANES && schedule->next < schedule->end &&
           has_room_for(schedule, *schedule->next))
        schedule->busy += open_lane(schedule->decoder, schedule->lanes[schedule->busy], *schedule->next++);
}

static void retire(Schedule *schedule, int index) {
    Lane *lane = schedule->lanes[index];
    schedule->lanes[index] = schedule->lanes[--schedule->busy];
    schedule->lanes[schedule->busy] = lane;
    if (lane->borrowed.size <= MOST_BORROWED / LANES) return;
    free(lane->borrowed.data);
    lane->borrowed = (Room){0};
}

static void start_decoder(Schedule *schedule) {
    Decoder *decoder = schedule->decoder;
    decoder->kernels = rayimg_simd() == SIMD_AVX512 ? &avx512_kernels : &avx2_kernels;
    decoder->entries[STOP_LOOKUP] = decoder->entries[STOP_LOOKUP + 1] = (Entry){.advance = STOP};
    for (int i = 0; i < LANES * SLOTS; i++) memset(decoder->huffman[i].counts, 0xFF, 16); /* like no file's */
    for (int i = 0; i < LANES; i++) {
        Lane *lane = schedule->lanes[i] = &decoder->lanes[i];
        lane->number = i, lane->layout = 0;
        lane->strips = lane->borrowed = (Room){0};
    }
}

static int larger_first(const void *first, const void *second) {
    size_t a = (*(JpegJob *const *)first)->size, b = (*(JpegJob *const *)second)->size;
    return (a < b) - (a > b);
}

static void run_schedule(Schedule *schedule, JpegJob *jobs, JpegFinish *finish, void *context) {
    start_decoder(schedule);
    for (fill_lanes(schedule); schedule->busy;) {
        int halted = run_lanes(schedule->decoder, schedule->lanes, schedule->busy);
        Lane *lane = schedule->lanes[halted];
        Progress progress = advance_lane(schedule->decoder, lane);
        if (progress == GOES_ON) continue;
        JpegJob *job = lane->job;
        job->is_done = progress == FINISHED && (job->out || finish(context, job - jobs, lane->out));
        retire(schedule, halted);
        fill_lanes(schedule);
    }
    for (int i = 0; i < LANES; i++)
        free(schedule->lanes[i]->strips.data), free(schedule->lanes[i]->borrowed.data);
}

void jpeg_decode(JpegJob *jobs, size_t count, JpegFinish *finish, void *context) {
    for (size_t i = 0; i < count; i++) jobs[i].is_done = false;
    if (rayimg_simd() < SIMD_AVX2) return;
    void *decoder = NULL;
    JpegJob **order = malloc(count * sizeof *order);
    if (order && !posix_memalign(&decoder, _Alignof(Decoder), sizeof(Decoder))) {
        /* The lanes then run out of work at nearly the same time. */
        for (size_t i = 0; i < count; i++) order[i] = &jobs[i];
        qsort(order, count, sizeof *order, larger_first);
        run_schedule(&(Schedule){decoder, .next = order, .end = order + count}, jobs, finish, context);
    }
    free(decoder);
    free(order);
}

#else
void jpeg_decode(JpegJob *jobs, size_t count, JpegFinish *finish, void *context) {
    for (size_t i = 0; i < count; i++) jobs[i].is_done = false;
}
#endif
