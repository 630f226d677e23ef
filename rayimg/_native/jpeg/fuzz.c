/* A libFuzzer target, which is no part of the library. tests/native/fuzz.py builds and runs it.
 *
 * Whatever the decoder accepts, libjpeg-turbo must accept with no warning, and with the same pixels. The
 * sound files in the other lanes must come out whole. An input may start with a stream of tables, as TIFF
 * has.
 */
#define _GNU_SOURCE
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include "decoder.h"

enum { MOST_PIXELS = 1 << 17, JOBS = LANES + 1 };

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static jmp_buf escape;

static void fail(j_common_ptr jpeg) { longjmp(escape, 1); }
static void pass_warnings(j_common_ptr jpeg, int level) {}
static void fail_at_warnings(j_common_ptr jpeg, int level) {
    if (level < 0) fail(jpeg);
}

static void require(bool condition, const char *fault) {
    if (!condition) fprintf(stderr, "%s\n", fault), abort();
}

static uint32_t draw(uint64_t *state, uint32_t count) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 33) % count;
}

/* The whole picture at the job's scale; NULL if libjpeg-turbo complains. */
static uint8_t *reference_pixels(const JpegJob *job) {
    static struct jpeg_decompress_struct jpeg;
    static struct jpeg_error_mgr errors;
    static uint8_t *pixels;
    jpeg.err = jpeg_std_error(&errors);
    errors.error_exit = fail, errors.emit_message = fail_at_warnings;
    pixels = NULL;
    if (setjmp(escape)) {
        free(pixels), pixels = NULL;
    } else {
        jpeg_create_decompress(&jpeg);
        if (job->tables_size)
            jpeg_mem_src(&jpeg, job->tables, job->tables_size), jpeg_read_header(&jpeg, FALSE);
        jpeg_mem_src(&jpeg, job->data, job->size);
        jpeg_read_header(&jpeg, TRUE);
        if (job->colours && job->channels == 3)
            jpeg.jpeg_color_space = job->colours == COLOURS_RGB ? JCS_RGB : JCS_YCbCr;
        jpeg.scale_num = 1, jpeg.scale_denom = job->factor;
        jpeg_start_decompress(&jpeg);
        size_t step = jpeg.output_width * jpeg.output_components;
        pixels = malloc(step * jpeg.output_height);
        while (jpeg.output_scanline < jpeg.output_height)
            jpeg_read_scanlines(&jpeg, &(uint8_t *){pixels + step * jpeg.output_scanline}, 1);
        jpeg_finish_decompress(&jpeg);
    }
    jpeg_destroy_decompress(&jpeg);
    return pixels;
}

static void compare(const JpegJob *job, const uint8_t *pixels, const uint8_t *expected) {
    require(expected, "libjpeg-turbo complains of a file that was accepted");
    const Window *window = &job->window;
    size_t length = window->width * job->channels, step = divide_up(job->width, job->factor) * job->channels;
    for (ptrdiff_t y = 0; y < window->height; y++)
        require(!memcmp(pixels + y * length,
                        expected + (window->top + y) * step + window->left * job->channels, length),
                "the pixels differ");
}

static bool check(void *jobs, size_t index, const uint8_t *pixels) {
    uint8_t *expected = reference_pixels((JpegJob *)jobs + index);
    compare((JpegJob *)jobs + index, pixels, expected);
    free(expected);
    return true;
}

/* Some noise, for the other lanes. */
static JpegJob sound_job(void) {
    enum { SIDE = 24 };
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    uint8_t *data = NULL, row[3 * SIDE];
    unsigned long size = 0;
    uint64_t state = 0;
    jpeg.err = jpeg_std_error(&errors);
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &data, &size);
    jpeg.image_width = jpeg.image_height = SIDE, jpeg.input_components = 3, jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    for (int y = 0; y < SIDE; y++) {
        for (size_t i = 0; i < sizeof row; i++) row[i] = draw(&state, 64);
        jpeg_write_scanlines(&jpeg, &(uint8_t *){row}, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    return (JpegJob){data, .size = size, .height = SIDE, SIDE, 3, 1, {0, 0, SIDE, SIDE}};
}

static void choose_view(JpegJob *job, uint64_t *state) {
    job->factor = draw(state, 3) ? 1 << draw(state, 4) : 1;
    job->colours = draw(state, 4) ? COLOURS_AS_MARKED : draw(state, 3);
    Window *window = &job->window;
    *window = (Window){0, 0, divide_up(job->height, job->factor), divide_up(job->width, job->factor)};
    if (draw(state, 2)) {
        window->top = draw(state, window->height), window->left = draw(state, window->width) & ~1;
        window->height = 1 + draw(state, window->height - window->top);
        window->width = 1 + draw(state, window->width - window->left);
    }
    if (draw(state, 2)) job->out = malloc(window->height * window->width * job->channels);
}

/* The walk has no reference here, so only the sanitizers judge it. */
static void walk(const Frame *frame, const JpegJob *job, uint64_t *state) {
    const Component *component = frame->components;
    const uint8_t *tables[] = {frame->huffman[component->dc_slot], frame->huffman[component->ac_slot]};
    rayimg_walk_jpeg(frame->scan, job->data + job->size - frame->scan, tables, 2, draw(state, 9),
                     &(bool){false});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static JpegJob sound;
    static uint8_t *sound_pixels;
    if (!sound.data) sound = sound_job(), sound_pixels = reference_pixels(&sound);
    const uint8_t *joint = memmem(data, size, "\xFF\xD9\xFF\xD8", 4);
    size_t tables = joint ? joint + 2 - data : 0;
    JpegJob asked = {data + tables, data, size - tables, tables}, jobs[JOBS];
    Frame frame;
    if (rayimg_jpeg_frame(data, size) < 0) require(rayimg_jpeg_exif(data, size), "the EXIF is lost");
    if (!read_frame(&frame, &asked) || (int64_t)frame.height * frame.width > MOST_PIXELS) return 0;
    asked.height = frame.height, asked.width = frame.width, asked.channels = frame.channels;

    uint64_t state = size;
    for (size_t i = 0; i < size; i += 7) state = state * 31 + data[i];
    rayimg_limit_simd(draw(&state, 2) ? SIMD_AVX2 : SIMD_AVX512);
    if (!draw(&state, 8)) walk(&frame, &asked, &state);
    size_t count = 1 + draw(&state, JOBS);
    for (size_t i = 0; i < count; i++) {
        jobs[i] = i % 2 ? sound : asked;
        if (i % 2) jobs[i].out = malloc(sound.height * sound.width * 3);
        else choose_view(&jobs[i], &state);
    }
    jpeg_decode(jobs, count, check, jobs);
    for (size_t i = 0; i < count; i++) {
        require(jobs[i].is_done || i % 2 == 0, "a sound file was disturbed");
        if (i % 2) compare(&sound, jobs[i].out, sound_pixels);
        else if (jobs[i].is_done && jobs[i].out) check(jobs, i, jobs[i].out);
        free(jobs[i].out);
    }
    return 0;
}

/* Codes the coefficients that libjpeg-turbo makes of a damaged file as a sound one. Gives its size. */
static size_t recode(uint8_t *data, size_t size, size_t most, uint64_t *state) {
    static struct jpeg_decompress_struct in;
    static struct jpeg_compress_struct out;
    static struct jpeg_error_mgr errors;
    static uint8_t room[1 << 21], *coded;
    static unsigned long length;
    in.err = out.err = jpeg_std_error(&errors);
    errors.error_exit = fail, errors.emit_message = pass_warnings;
    jpeg_create_decompress(&in), jpeg_create_compress(&out);
    if (setjmp(escape)) {
        length = 0;
    } else {
        jpeg_mem_src(&in, data, size);
        jpeg_read_header(&in, TRUE);
        if ((uint64_t)in.image_width * in.image_height > MOST_PIXELS) fail(NULL);
        jvirt_barray_ptr *coefficients = jpeg_read_coefficients(&in);
        jpeg_copy_critical_parameters(&in, &out);
        out.optimize_coding = draw(state, 2), out.restart_interval = draw(state, 3) ? 0 : draw(state, 12);
        coded = room, length = sizeof room;
        jpeg_mem_dest(&out, &coded, &length);
        jpeg_write_coefficients(&out, coefficients);
        jpeg_finish_compress(&out);
    }
    jpeg_destroy_compress(&out), jpeg_destroy_decompress(&in);
    if (!length || length > most) return size;
    memcpy(data, coded, length);
    return length;
}

/* Nearly every change to coded data is declined, so some are made sound again, to reach the pixels. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    uint64_t state = seed;
    size = LLVMFuzzerMutate(data, size, most);
    return draw(&state, 4) || !size ? size : recode(data, size, most, &state);
}
