// Widening, rounding and multiplying, for every element type. Integers wrap.
#pragma once
#include "ptx.cuh"

template <class T> DEVICE T widen(T x) { return x; }
DEVICE float widen(f16 x) { return half_to_float(x.bits); }
DEVICE float widen(bf16 x) { return bit_cast<float>(u32(x.bits) << 16); }
DEVICE i32 widen(i8 x) { return x; }
DEVICE i32 widen(u8 x) { return x; }

// Rounds to nearest, ties to even.
template <class To, class From, int COUNT> DEVICE Pack<To, COUNT> narrow(const From (&from)[COUNT]) {
  if constexpr (sizeof(To) != 2) {
    Pack<To, COUNT> same;
    UNROLL for (int i = 0; i < COUNT; ++i) same.at[i] = from[i];
    return same;
  } else if constexpr (COUNT == 1) {
    return {{{u16(round_pair<To>(from[0], 0))}}};
  } else {
    Pack<u32, COUNT / 2> pairs;
    UNROLL for (int i = 0; i < COUNT / 2; ++i) pairs.at[i] = round_pair<To>(from[2 * i], from[2 * i + 1]);
    return bit_cast<Pack<To, COUNT>>(pairs);
  }
}

template <class T> DEVICE T add(T a, T b) { return a + b; }
DEVICE i32 add(i32 a, i32 b) { return u32(a) + u32(b); }
template <class T> DEVICE Complex<T> add(Complex<T> a, Complex<T> b) { return {a.re + b.re, a.im + b.im}; }

template <class T> DEVICE T scale(T x, double by) { return x * T(by); }
DEVICE i32 scale(i32 x, double by) { return u32(x) * u32(i64(by)); }
template <class T> DEVICE Complex<T> scale(Complex<T> x, double by) { return {x.re * T(by), x.im * T(by)}; }

DEVICE float multiply_add(float a, float b, float sum) { return fmaf(a, b, sum); }
DEVICE double multiply_add(double a, double b, double sum) { return fma(a, b, sum); }
DEVICE i32 multiply_add(i32 a, i32 b, i32 sum) { return add(a * b, sum); }

template <class T> DEVICE Complex<T> multiply_add(Complex<T> a, Complex<T> b, Complex<T> sum) {
  return {multiply_add(-a.im, b.im, multiply_add(a.re, b.re, sum.re)),
          multiply_add(a.im, b.re, multiply_add(a.re, b.im, sum.im))};
}
