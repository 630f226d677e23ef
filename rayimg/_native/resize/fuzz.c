/* Runs the resizer on random jobs, in buffers of the exact size, with and without SIMD. It is no part of the
 * library. In this folder:
 *
 *   flags="-O2 -g -ffp-contract=off *.c ../processor.c -lm -o fuzz_resize"
 *   cc -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all $flags
 *   ./fuzz_resize JOBS SEED
 *   aarch64-linux-gnu-gcc -static $flags && qemu-aarch64 ./fuzz_resize JOBS SEED
 *
 * The checksum that it prints is the same on every processor.
 */
#include <stdio.h>

#include "resize.h"

static const ptrdiff_t SAMPLE_SIZES[] = {1, 1, 2, 2, 4, 4, 4, 8, 16}; /* by SampleType */
static uint64_t state;

static ptrdiff_t below(ptrdiff_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static ptrdiff_t any_length(void) {
    static const ptrdiff_t limits[] = {2, 8, 40, 70, 70, 300};
    return 1 + below(limits[below(6)]);
}

/* Gives the axes any order, direction and padding. Returns the bytes needed, and where the corner is. */
static size_t lay_out(Picture *picture, ptrdiff_t sample_size, ptrdiff_t *corner) {
    static const int orders[][3] = {{2, 1, 0}, {1, 0, 2}, {2, 0, 1}, {0, 1, 2}, {1, 2, 0}};
    ptrdiff_t lengths[] = {picture->height, picture->width, picture->channels};
    ptrdiff_t *steps[] = {&picture->row_step, &picture->column_step, &picture->channel_step};
    const int *order = orders[below(2) ? 0 : below(5)];
    ptrdiff_t size = sample_size;
    *corner = 0;
    for (int i = 0; i < 3; i++) {
        ptrdiff_t step = size + (below(6) ? 0 : below(5)), reach = (lengths[order[i]] - 1) * step;
        bool is_backwards = !below(8);
        *steps[order[i]] = is_backwards ? -step : step;
        *corner += is_backwards ? reach : 0;
        size += reach;
    }
    return size;
}

static void choose_span(ptrdiff_t limit, ptrdiff_t *results, double *start, double *length, bool is_copy) {
    *start = below(limit);
    *length = 1 + below(limit - (ptrdiff_t)*start);
    *results = is_copy ? (ptrdiff_t)*length : any_length();
    switch (is_copy ? 0 : below(6)) {
    case 1: *start = 0, *length = limit; break;
    case 2: *start = -0.01, *length = limit + 0.019; break; /* the most that `resize` lets through */
    case 3: *start = below(2) ? limit + 0.009 : -0.01, *length = 1e-12; break;
    case 4: *start += below(1000) / 1000.0, *length = (limit - *start) * (1 + below(1000)) / 1000; break;
    case 5: *start += 0.5, *length -= 0.5; break;
    }
}

static Job any_job(void) {
    static const float scale[] = {0.017f, 1, -3, 0.5f, 7}, offset[] = {-2.1f, 0, 9, 0.25f, 1};
    Job job = {.type = below(2) ? UINT8 : below(OPAQUE + 1)};
    job.sample_size = SAMPLE_SIZES[job.type];
    job.filter = job.type == OPAQUE ? NEAREST : below(3);
    job.source.height = any_length();
    job.source.width = any_length();
    job.source.channels = 1 + below(5);
    job.out.channels = job.source.channels == 1 && below(2) ? 3 : job.source.channels;
    bool is_copy = !below(8);
    choose_span(job.source.height, &job.out.height, &job.top, &job.height, is_copy);
    choose_span(job.source.width, &job.out.width, &job.left, &job.width, is_copy);
    job.flip = below(2);
    job.alpha = job.type == UINT8 && !below(3);
    if (job.type == UINT8 && below(2)) job.scale = scale, job.offset = offset;
    return job;
}

int main(int count, char **arguments) {
    long jobs = count > 1 ? atol(arguments[1]) : 10000;
    uint64_t checksum = 0;
    state = count > 2 ? atol(arguments[2]) : 0;
    for (long number = 0; number < jobs; number++) {
        Job job = any_job();
        ptrdiff_t in_corner, out_corner;
        size_t in_size = lay_out(&job.source, job.sample_size, &in_corner);
        size_t out_size = lay_out(&job.out, job.scale ? 4 : job.sample_size, &out_corner);
        uint8_t *in = malloc(in_size), *outs[] = {calloc(out_size, 1), calloc(out_size, 1)};
        /* Floats stay finite, as the bits of a NaN differ between processors. */
        int mask = job.type == FLOAT32 || job.type == FLOAT64 ? 0xBF : 0xFF;
        for (size_t i = 0; i < in_size; i++) in[i] = below(256) & mask;
        job.source.data = in + in_corner;
        for (int simd = 0; simd < 2; simd++) {
            rayimg_limit_simd(simd ? SIMD_AVX512 : SIMD_NONE);
            job.out.data = outs[simd] + out_corner;
            if (resize(&job) != RESIZED) return printf("job %ld failed\n", number), 1;
        }
        if (memcmp(outs[0], outs[1], out_size)) return printf("job %ld differs with SIMD\n", number), 1;
        for (size_t i = 0; i < out_size; i++) checksum = checksum * 31 + outs[0][i];
        free(in);
        free(outs[0]);
        free(outs[1]);
    }
    printf("%ld jobs, SIMD %s, checksum %016llx\n", jobs, rayimg_simd() ? "used" : "absent",
           (unsigned long long)checksum);
}
