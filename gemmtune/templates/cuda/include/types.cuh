// Element types and their arithmetic. Kernels include no system header, as NVRTC comes with none.
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

struct f16 { u16 bits; };
struct bf16 { u16 bits; };
template <class Part> struct alignas(2 * sizeof(Part)) Complex { Part re, im; };

// Neighbouring elements that one instruction moves.
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT) Pack { T at[COUNT]; };

// The widest access there is. Eight of them span the banks of shared memory.
using Chunk = Pack<u32, 4>;
constexpr int CHUNK = sizeof(Chunk);

// Stands for a size or stride that comes with the call.
constexpr i64 RUNTIME = -(1LL << 62);

enum class Activation { none, relu, gelu, silu };

template <class T, class U> constexpr bool is_same = false;
template <class T> constexpr bool is_same<T, T> = true;

template <class T> constexpr T least(T a, T b) { return a < b ? a : b; }
template <class T> constexpr T most(T a, T b) { return a < b ? b : a; }
template <class T> constexpr T ceil_div(T a, int b) { return (a + b - 1) / b; }

// The largest power of two, up to `limit`, that divides `count`.
constexpr int power_in(int count, int limit) { return least(count & -count, limit); }

template <class To, class From> DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  union Bits { From from; To to; };
  return Bits{from}.to;
}

// Packs move as built-in types, since the compiler may copy any other struct a field at a time.
template <int BYTES> struct Raw;
template <> struct Raw<16> { using Type = uint4; };
template <> struct Raw<8> { using Type = uint2; };
template <> struct Raw<4> { using Type = u32; };
template <> struct Raw<2> { using Type = u16; };
template <> struct Raw<1> { using Type = u8; };

template <class P> DEVICE P load(const void* from) {
  const auto raw = *static_cast<const typename Raw<sizeof(P)>::Type*>(from);
  return bit_cast<P>(raw);
}

template <class P> DEVICE void store(void* to, const P& pack) {
  using Bits = typename Raw<sizeof(P)>::Type;
  *static_cast<Bits*>(to) = bit_cast<Bits>(pack);
}
