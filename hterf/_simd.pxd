from libc.stdint cimport int64_t, uint8_t, uint32_t


cdef extern from "_simd.h" nogil:
    ctypedef struct Lanes:
        pass

    Lanes lanes_load(const void* source)
    void lanes_store(void* target, Lanes lanes)
    Lanes lanes_add(Lanes x, Lanes y)
    Lanes lanes_subtract(Lanes x, Lanes y)
    Lanes lanes_min(Lanes x, Lanes y)
    Lanes lanes_max(Lanes x, Lanes y)
    int64_t bits_of(double value)
    void prefetch(const void* address)

    enum:
        AVX512
    int instruction_set
    void choose_instruction_set()
    Py_ssize_t separate_avx512(
        uint32_t* ids, uint32_t* ranks, Py_ssize_t count, const uint8_t* goes_right,
        uint32_t* spare_ids, uint32_t* spare_ranks,
    )
