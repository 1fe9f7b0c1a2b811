/* The few vector operations that Cython cannot spell, and the choice of instruction set.
 *
 * Each operation works lane by lane in IEEE double precision or moves integers, so every
 * instruction set gives the same bits.
 */
#ifndef HTERF_SIMD_H
#define HTERF_SIMD_H

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if defined(__GNUC__) && defined(__x86_64__)
#define X86_VECTORS
#endif

/* Code with and without AVX passes four doubles in different places, so no call may carry them.
 * GCC's `flatten` (see WHOLE) removes every call. Clang's goes only one level deep.
 */
#if defined(X86_VECTORS) && defined(__clang__)
#undef CYTHON_INLINE
#define CYTHON_INLINE inline __attribute__((always_inline, unused))
#endif

/* Four doubles: one register with AVX, and otherwise two. */
#ifdef X86_VECTORS
typedef double Lanes __attribute__((vector_size(32)));
#define lanes_add(x, y) ((x) + (y))
#define lanes_subtract(x, y) ((x) - (y))
#define lanes_multiply(x, y) ((x) * (y))
#define LANEWISE(name, beats)                                               \
    static CYTHON_INLINE Lanes name(Lanes x, Lanes y) {                     \
        Lanes result;                                                       \
        for (int i = 0; i < 4; i++) result[i] = x[i] beats y[i] ? x[i] : y[i]; \
        return result;                                                      \
    }
LANEWISE(lanes_min, <)
LANEWISE(lanes_max, >)
#else
#if defined(__aarch64__) || defined(_M_ARM64)
#include <arm_neon.h>
typedef struct { float64x2_t low, high; } Lanes;
#define ON_PAIRS(operation) v##operation##q_f64
#elif defined(__SSE2__) || defined(_M_X64)
#include <emmintrin.h>
typedef struct { __m128d low, high; } Lanes;
#define ON_PAIRS(operation) _mm_##operation##_pd
#else
typedef struct { double first, second; } Pair;
typedef struct { Pair low, high; } Lanes;
#define ON_PAIRS(operation) pair_##operation
#define pair_add(x, y) {x.first + y.first, x.second + y.second}
#define pair_sub(x, y) {x.first - y.first, x.second - y.second}
#define pair_mul(x, y) {x.first * y.first, x.second * y.second}
#define pair_min(x, y) {fmin(x.first, y.first), fmin(x.second, y.second)}
#define pair_max(x, y) {fmax(x.first, y.first), fmax(x.second, y.second)}
#endif
#define LANEWISE(name, on_pairs)                                            \
    static CYTHON_INLINE Lanes name(Lanes x, Lanes y) {                     \
        return (Lanes){on_pairs(x.low, y.low), on_pairs(x.high, y.high)};   \
    }
LANEWISE(lanes_add, ON_PAIRS(add))
LANEWISE(lanes_subtract, ON_PAIRS(sub))
LANEWISE(lanes_multiply, ON_PAIRS(mul))
LANEWISE(lanes_min, ON_PAIRS(min))
LANEWISE(lanes_max, ON_PAIRS(max))
#endif

#ifdef __GNUC__
#define prefetch __builtin_prefetch
#define KEEP_LOOP _Pragma("GCC unroll 4")
#else
#define prefetch(address)
#define KEEP_LOOP
#endif

static CYTHON_INLINE Lanes lanes_load(const void *source) {
    Lanes lanes;
    memcpy(&lanes, source, sizeof lanes);
    return lanes;
}

static CYTHON_INLINE void lanes_store(void *target, Lanes lanes) {
    memcpy(target, &lanes, sizeof lanes);
}

static CYTHON_INLINE Lanes lanes_scale(Lanes lanes, double factor) {
    double factors[4] = {factor, factor, factor, factor};
    return lanes_multiply(lanes, lanes_load(factors));
}

/* Doubles that are not negative order as their bits do, and integer maxima vectorise. */
static CYTHON_INLINE int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Add a value to those of eight sums whose mask is all ones. Unrolled, the loop is not vectorised. */
#define ADD_MASKED(name, Type)                                                     \
    static CYTHON_INLINE void name(Type *sums, Type value, const int64_t *masks) { \
        KEEP_LOOP for (int k = 0; k < 8; k++) {                                    \
            union { Type value; int64_t bits; } term = {value};                    \
            term.bits &= masks[k];                                                 \
            sums[k] += term.value;                                                 \
        }                                                                          \
    }
ADD_MASKED(add_masked_double, double)
ADD_MASKED(add_masked_integer, int64_t)

enum { BASELINE, AVX2, AVX512 };
static int instruction_set = BASELINE;

#ifdef X86_VECTORS
#include <immintrin.h>

#define FOR_AVX2 __attribute__((target("avx2,bmi2,popcnt")))
#define FOR_AVX512 __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,bmi2,popcnt")))
#define WHOLE __attribute__((flatten, noinline)) /* with all that it calls compiled into it */

/* The environment variable HTERF_SIMD=baseline|avx2 sets a ceiling. */
static inline void choose_instruction_set(void) {
    const char *ceiling = getenv("HTERF_SIMD");
    if (!ceiling) ceiling = "";
    if (!strcmp(ceiling, "baseline")) return;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return;
    instruction_set = AVX2;
    if (strcmp(ceiling, "avx2") && __builtin_cpu_supports("avx512vl")
        && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw"))
        instruction_set = AVX512;
}

/* Compile `void name(void *)` once per instruction set, and define name_dispatched. */
#define DISPATCHED(name)                                                  \
    static void name(void *);                                             \
    WHOLE static void name##_baseline(void *job) { name(job); }           \
    WHOLE FOR_AVX2 static void name##_avx2(void *job) { name(job); }      \
    WHOLE FOR_AVX512 static void name##_avx512(void *job) { name(job); }  \
    static inline void name##_dispatched(void *job) {                     \
        if (instruction_set == AVX512) name##_avx512(job);                \
        else if (instruction_set == AVX2) name##_avx2(job);               \
        else name##_baseline(job);                                        \
    }

#else
static inline void choose_instruction_set(void) {}
#define DISPATCHED(name)      \
    static void name(void *); \
    static inline void name##_dispatched(void *job) { name(job); }
#endif

#endif
