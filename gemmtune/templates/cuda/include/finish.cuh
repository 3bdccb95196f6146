// The second pass of a product whose sums went to scratch.
#pragma once
#include "epilogue.cuh"

// Calls visit(matrix, row, column) over a batch, with neighbouring threads on neighbouring columns.
template <class Visit> DEVICE void for_each_element(i64 batch, u64 rows, u64 columns, Visit visit) {
  const u64 threads = u64(gridDim.x) * blockDim.x;
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < batch * rows * columns; i += threads)
    visit(i / columns / rows, i64(i / columns % rows), i64(i % columns));
}

// Integers that were summed as doubles wrap here.
template <class Sum, class To = Acc> DEVICE To as_accumulated(Sum sum) {
  if constexpr (is_same<Sum, To>) return sum;
  else return To(i64(sum));
}

// Adds the splits in a fixed order, so that every call gives the same bits.
template <class Sum> DEVICE void finish_from(const Call& call) {
  for_each_element(call.batch, call.m(), call.n(), [&](u64 matrix, i64 row, i64 column) {
    const i64 area = call.m() * call.n();
    const Sum* parts = static_cast<const Sum*>(call.scratch) + matrix * SPLIT_K * area + row * call.n() + column;
    Sum sum = parts[0];
    UNROLL for (int split = 1; split < SPLIT_K; ++split) sum = add(sum, parts[split * area]);
    store_element(Result(call, call.locate(matrix), row, column), 0, 0, as_accumulated(sum));
  });
}

#if TWO_PASSES
extern "C" __global__ void finish(const Call call) { finish_from<Acc>(call); }
#endif
