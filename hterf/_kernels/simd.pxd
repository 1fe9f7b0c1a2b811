from libc.stdint cimport int64_t


cdef extern from "simd.h" nogil:
    ctypedef struct Lanes:
        pass

    Lanes lanes_load(const void* source)
    void lanes_store(void* target, Lanes lanes)
    Lanes lanes_add(Lanes x, Lanes y)
    Lanes lanes_subtract(Lanes x, Lanes y)
    Lanes lanes_scale(Lanes lanes, double factor)
    Lanes lanes_min(Lanes x, Lanes y)
    Lanes lanes_max(Lanes x, Lanes y)
    int64_t bits_of(double value)
    void add_masked_double(double* sums, double value, const int64_t* masks)
    void add_masked_integer(int64_t* sums, int64_t value, const int64_t* masks)
    void prefetch(const void* address)

    enum:
        AVX2
        AVX512
    int instruction_set
    void choose_instruction_set()
