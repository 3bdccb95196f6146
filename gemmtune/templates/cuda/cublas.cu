// What surrounds a call to cuBLAS when it cannot take the operands as they lie, or cannot finish the result.
#include "finish.cuh"

// Copies stored matrices end to end into scratch. Bytes become doubles, in which their sums are exact.
template <class T> DEVICE void pack(const Call& call, const T* Place::*operand, i64 rows, i64 columns, i64 ld) {
  for_each_element(call.batch, rows, columns, [&](u64 matrix, i64 row, i64 column) {
    const T element = (call.locate(matrix).*operand)[row * ld + column];
    const i64 at = (matrix * rows + row) * columns + column;
    if constexpr (sizeof(T) == 1) static_cast<double*>(call.scratch)[at] = element;
    else static_cast<T*>(call.scratch)[at] = element;
  });
}

extern "C" __global__ void pack_a(const Call call) {
  pack(call, &Place::a, A_K_MAJOR ? call.m() : call.k(), A_K_MAJOR ? call.k() : call.m(), call.lda());
}

extern "C" __global__ void pack_b(const Call call) {
  pack(call, &Place::b, B_K_MAJOR ? call.n() : call.k(), B_K_MAJOR ? call.k() : call.n(), call.ldb());
}

#if WIDENS
extern "C" __global__ void finish_widened(const Call call) { finish_from<double>(call); }
#endif
