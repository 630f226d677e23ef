/* What all of the library shares. It is plain C that knows nothing of Python, which calls it by ctypes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define RARELY(condition) __builtin_expect(!!(condition), 0)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

/* The library is built for any processor of its kind. Functions with these marks are chosen at run time. */
#if defined(__x86_64__)
#define AVX2 __attribute__((target("avx2,bmi,bmi2,movbe,popcnt")))
#if defined(__clang__) && __clang_major__ >= 18 && __clang_major__ <= 21 && !defined(__apple_build_version__)
#define AVX512                                                                                               \
    __attribute__((target("avx2,bmi,bmi2,movbe,popcnt,avx512f,avx512bw,avx512vbmi,avx512vnni,evex512")))
#else
#define AVX512 __attribute__((target("avx2,bmi,bmi2,movbe,popcnt,avx512f,avx512bw,avx512vbmi,avx512vnni")))
#endif
#endif

typedef enum { SIMD_NONE, SIMD_NEON, SIMD_AVX2, SIMD_AVX512 } Simd;

/* The widest instructions that are in use. Every choice gives the same pixels. */
EXPORT Simd rayimg_simd(void);
/* Holds the library to narrower instructions, so that tests can compare the choices. */
EXPORT void rayimg_limit_simd(Simd widest);

typedef struct {
    ptrdiff_t top, left, height, width;
} Window;

INLINE ptrdiff_t divide_up(ptrdiff_t count, ptrdiff_t size) { return (count + size - 1) / size; }
