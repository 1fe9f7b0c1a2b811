/* `partition` of partition.pyx, a vector of rows at a time.
 *
 * The last vector overruns the list. Its extra rows land after those of either child.
 */
#include "simd.h"

#define MOVED 0x80000000u

#ifdef X86_VECTORS
static uint8_t PACKING[256][8]; /* the positions of a byte's set bits */

static inline void prepare_to_partition(void) {
    for (int byte = 0; byte < 256; byte++)
        for (int bit = 0, count = 0; bit < 8; bit++)
            if (byte >> bit & 1) PACKING[byte][count++] = bit;
}

FOR_AVX2 static inline void pack_avx2(uint32_t *to, const uint32_t *from, unsigned chosen) {
    __m256i positions = _mm256_cvtepu8_epi32(_mm_loadl_epi64((__m128i *)PACKING[chosen & 255]));
    __m256i values = _mm256_loadu_si256((__m256i *)from) & _mm256_set1_epi32(~MOVED);
    _mm256_storeu_si256((__m256i *)to, _mm256_permutevar8x32_epi32(values, positions));
}

FOR_AVX512 static inline void pack_avx512(uint32_t *to, const uint32_t *from, unsigned chosen) {
    __m512i values = _mm512_loadu_si512(from) & _mm512_set1_epi32(~MOVED);
    _mm512_storeu_si512(to, _mm512_maskz_compress_epi32((__mmask16)chosen, values));
}

#define top_bits_avx2(from) _mm256_movemask_ps(_mm256_loadu_ps((float *)(from)))
#define top_bits_avx512(from) _mm512_movepi32_mask(_mm512_loadu_si512(from))

/* Plain loads measure faster than a gather, which `volatile` keeps the compiler from using. */
#define PARTITION(set, TARGET, width)                                                               \
    TARGET static inline void partition_##set(uint32_t *ids, uint32_t *ranks, ptrdiff_t count,      \
                                         const uint32_t *new_id, uint32_t *moved_ids,          \
                                         uint32_t *moved_ranks) {                              \
        for (ptrdiff_t i = 0; i < count; i += width)                                           \
            for (int k = 0; k < width; k++)                                                    \
                ((volatile uint32_t *)ids)[i + k] = new_id[ids[i + k]];                        \
        for (ptrdiff_t i = 0, n_moved = 0; i < count; i += width) {                            \
            unsigned moved = top_bits_##set(ids + i);                                          \
            pack_##set(moved_ids + n_moved, ids + i, moved);                                   \
            pack_##set(ids + i - n_moved, ids + i, ~moved);                                    \
            if (ranks) {                                                                       \
                pack_##set(moved_ranks + n_moved, ranks + i, moved);                           \
                pack_##set(ranks + i - n_moved, ranks + i, ~moved);                            \
            }                                                                                  \
            n_moved += __builtin_popcount(moved);                                              \
        }                                                                                      \
    }
PARTITION(avx2, FOR_AVX2, 8)
PARTITION(avx512, FOR_AVX512, 16)

#else
#define prepare_to_partition()
#define partition_avx2(...)
#define partition_avx512(...)
#endif
