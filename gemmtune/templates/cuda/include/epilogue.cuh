// activation(alpha·sum + beta·C + bias), computed in the Wide type. Every template stores through here.
#pragma once
#include "arithmetic.cuh"
#include "call.cuh"

template <class T> DEVICE T activate(T x) {
  if constexpr (ACTIVATION == Activation::none) return x;
  else if constexpr (ACTIVATION == Activation::relu) return x < 0 ? T(0) : x;  // max() would drop a NaN
  else if constexpr (ACTIVATION == Activation::gelu) return T(0.5) * x * erfc(x * T(-0.70710678118654752));
  else return x / (1 + exp(-x));
}

// Part of C, seen from its corner.
struct Result {
  using Element = C;
  static constexpr i64 LD = LDC;
  C* data;
  i64 ld;
  const Bias* bias;
  double alpha, beta;

  DEVICE Result(const Call& call, u64 matrix, u32 /* split */, i64 row, i64 column)
      : Result(call, call.locate(u32(matrix)), row, column) {}

  DEVICE Result(const Call& call, const Place& place, i64 row, i64 column)
      : data(place.c + row * call.ldc() + column), ld(call.ldc()), bias(place.bias + column),
        alpha(call.alpha), beta(call.beta) {}

  // What to store at a position, before its one rounding.
  DEVICE Wide value(Acc sum, int row, int column) const {
    Wide x = Wide(sum);
    if constexpr (HAS_ALPHA) x = scale(x, alpha);
    if constexpr (HAS_BETA)
      if (beta != 0) x = add(x, scale(widen(data[row * ld + column]), beta));
    if constexpr (HAS_BIAS) x = add(x, widen(bias[column]));
    return activate(x);
  }
};

// Part of one split's sums, which lie in scratch as [batch, SPLIT_K, m, n] until `finish` adds them.
struct Partial {
  using Element = Acc;
  static constexpr i64 LD = N;
  Acc* data;
  i64 ld;

  DEVICE Partial(const Call& call, u64 matrix, u32 split, i64 row, i64 column)
      : data(static_cast<Acc*>(call.scratch) + ((matrix * SPLIT_K + split) * call.m() + row) * call.n() + column),
        ld(call.n()) {}

  DEVICE Acc value(Acc sum, int, int) const { return sum; }
};

template <bool IS_SPLIT> struct OutputOf { using Type = Result; };
template <> struct OutputOf<true> { using Type = Partial; };
using Output = OutputOf<(SPLIT_K > 1)>::Type;

template <class To> DEVICE void store_element(const To& output, int row, int column, Acc sum) {
  const decltype(output.value(sum, 0, 0)) values[1] = {output.value(sum, row, column)};
  store(output.data + row * output.ld + column, narrow<typename To::Element>(values));
}
