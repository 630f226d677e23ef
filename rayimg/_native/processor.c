/* Finds which vector instructions this processor has. */
#include "common.h"

#if defined(__x86_64__)
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static Simd detect(void) {
    enum { SAVES_256_BITS = 0x06, SAVES_512_BITS = 0xE6 };
    unsigned a, b, c, d, saved;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_MOVBE | bit_POPCNT))
        return SIMD_NONE;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0)); /* the registers that the system saves for a thread */
    if (!has_all(saved, SAVES_256_BITS) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !has_all(b, bit_AVX2 | bit_BMI | bit_BMI2))
        return SIMD_NONE;
    /* Asking for VBMI also leaves out the first processors with AVX-512, which slow their clocks for it. */
    bool is_wide = has_all(b, bit_AVX512F | bit_AVX512BW) && has_all(c, bit_AVX512VBMI | bit_AVX512VNNI);
    return is_wide && has_all(saved, SAVES_512_BITS) ? SIMD_AVX512 : SIMD_AVX2;
}
#elif defined(__aarch64__)
static Simd detect(void) { return SIMD_NEON; }
#else
static Simd detect(void) { return SIMD_NONE; }
#endif

static Simd detected, chosen;

__attribute__((constructor)) static void start(void) { chosen = detected = detect(); }

Simd rayimg_simd(void) { return chosen; }

void rayimg_limit_simd(Simd widest) {
    chosen = widest >= detected ? detected : widest == SIMD_AVX2 ? widest : SIMD_NONE;
}

#ifdef SOURCES
EXPORT const uint32_t rayimg_sources = SOURCES; /* their checksum, by which library.py finds a stale build */
#endif
