/* The few vector operations that Cython cannot spell, and the choice of instruction set.
 *
 * Each operation works lane by lane in IEEE double precision or moves integers, so every
 * instruction set gives the same bits.
 */
#ifndef HTERF_SIMD_H
#define HTERF_SIMD_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* Four doubles in one register. */
#ifdef __GNUC__
typedef double Lanes __attribute__((vector_size(32)));
#define LANE(lanes, i) (lanes)[i]
#else
typedef struct { double at[4]; } Lanes;
#define LANE(lanes, i) (lanes).at[i]
#endif

#define LANEWISE(name, expression)                   \
    static inline Lanes name(Lanes x, Lanes y) {     \
        Lanes result;                                \
        for (int i = 0; i < 4; i++) {                \
            double a = LANE(x, i), b = LANE(y, i);   \
            LANE(result, i) = (expression);          \
        }                                            \
        return result;                               \
    }
LANEWISE(lanes_min, a < b ? a : b)
LANEWISE(lanes_max, a > b ? a : b)
#ifdef __GNUC__
#define lanes_add(x, y) ((x) + (y))
#define lanes_subtract(x, y) ((x) - (y))
#define prefetch __builtin_prefetch
#else
LANEWISE(lanes_add, a + b)
LANEWISE(lanes_subtract, a - b)
#define prefetch(address)
#endif

static inline Lanes lanes_load(const void *source) {
    Lanes lanes;
    memcpy(&lanes, source, sizeof lanes);
    return lanes;
}

static inline void lanes_store(void *target, Lanes lanes) { memcpy(target, &lanes, sizeof lanes); }

/* Doubles that are not negative order as their bits do, and integer maxima vectorise. */
static inline int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

enum { BASELINE, AVX2, AVX512 };
static int instruction_set = BASELINE;

#if defined(__GNUC__) && defined(__x86_64__)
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

FOR_AVX512 static inline void deal_avx512(uint32_t *values, uint32_t *spare, __m512i sixteen,
                                          __mmask16 left, __mmask16 right) {
    /* A full-width store could run past the node, into rows that are still to be read. */
    __mmask16 packed = (__mmask16)((1u << __builtin_popcount(left)) - 1);
    _mm512_mask_storeu_epi32(values, packed, _mm512_maskz_compress_epi32(left, sixteen));
    _mm512_storeu_si512(spare, _mm512_maskz_compress_epi32(right, sixteen));
}

FOR_AVX512 static inline ptrdiff_t separate_avx512(
    uint32_t *ids, uint32_t *ranks, ptrdiff_t count, const uint8_t *goes_right,
    uint32_t *spare_ids, uint32_t *spare_ranks) {
    ptrdiff_t n_left = 0, n_right = 0;
    for (ptrdiff_t i = 0; i < count; i += 16) {
        __mmask16 inside = count - i < 16 ? (__mmask16)((1u << (count - i)) - 1) : 0xFFFF;
        __m512i sixteen = _mm512_loadu_si512(ids + i);
        /* Sixteen plain loads measure faster than one gather. */
        unsigned low = 0, high = 0;
        for (int k = 7; k >= 0; k--) {
            low = 2 * low + goes_right[((volatile uint32_t *)ids)[i + k]];
            high = 2 * high + goes_right[((volatile uint32_t *)ids)[i + k + 8]];
        }
        __mmask16 right = inside & (low | high << 8);
        __mmask16 left = inside & ~right;
        deal_avx512(ids + n_left, spare_ids + n_right, sixteen, left, right);
        if (ranks)
            deal_avx512(ranks + n_left, spare_ranks + n_right, _mm512_loadu_si512(ranks + i),
                        left, right);
        n_left += __builtin_popcount(left);
        n_right += __builtin_popcount(right);
    }
    return n_left;
}

#else
static inline void choose_instruction_set(void) {}
#define DISPATCHED(name)      \
    static void name(void *); \
    static inline void name##_dispatched(void *job) { name(job); }
#define separate_avx512(...) 0
#endif

#endif
