// CUDA's built-ins, and a twin of each function in ptx.cuh and ptx_hopper.cuh. It precedes a kernel's source.
#pragma once
#include "machine.h"

#define GEMMTUNE_EMULATED
#define __global__
#define __device__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct f16;
struct bf16;
struct TensorMap;

inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float erfc(float x) { return __builtin_erfcf(x); }
inline double erfc(double x) { return __builtin_erfc(x); }
inline float exp(float x) { return __builtin_expf(x); }
inline double exp(double x) { return __builtin_exp(x); }

inline void __syncthreads() { machine::sync_block(); }
inline void __syncwarp() { machine::shuffle(0, 0); }
inline unsigned __shfl_sync(unsigned, unsigned value, int lane) { return machine::shuffle(value, lane); }
inline unsigned __shfl_xor_sync(unsigned, unsigned value, int mask) {
  return machine::shuffle(value, threadIdx.x % 32 ^ mask);
}

inline unsigned long long joined(unsigned low, unsigned high) { return 1ULL * high << 32 | low; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return joined(low, high) >> by % 32;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) {
  return joined(low, high) << (by < 32 ? by : 32) >> 32;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  unsigned word = 0;
  for (int i = 0; i < 4; ++i) word |= (joined(low, high) >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
  return word;
}

template <class T> constexpr machine::Type type_of = machine::Type::tf32;
template <> constexpr machine::Type type_of<f16> = machine::Type::f16;
template <> constexpr machine::Type type_of<bf16> = machine::Type::bf16;
template <> constexpr machine::Type type_of<signed char> = machine::Type::i8;
template <> constexpr machine::Type type_of<unsigned char> = machine::Type::u8;

using machine::half_to_float, machine::shared_address, machine::shared_memory;
inline unsigned short float_to_half(float x) { return machine::round_to(machine::Type::f16, x); }

template <class Left> int dot4(unsigned a, unsigned b, unsigned sum) {
  for (int shift = 0; shift < 32; shift += 8) sum += Left(a >> shift) * static_cast<signed char>(b >> shift);
  return sum;
}

#if __CUDA_ARCH__ >= 800

using machine::barrier_init, machine::barrier_wait, machine::commit_copies, machine::commit_products;
using machine::store_bulk, machine::wait_bulk_stores;

template <class Half> unsigned round_pair(float low, float high) {
  return machine::round_to(type_of<Half>, low) | unsigned(machine::round_to(type_of<Half>, high)) << 16;
}

template <class P> void store_global(void* to, const P& pack) { *static_cast<P*>(to) = pack; }

inline unsigned round_to_tf32(unsigned bits) {
  return (~bits & 0x7f800000) ? (bits + 0x1000) & ~0x1fffu : bits;
}

template <int BYTES> void copy_async(void* to, const void* from, int valid) {
  machine::copy_async(to, from, BYTES, valid);
}
template <int PENDING> void wait_copies() { machine::wait_copies(PENDING); }
template <bool TRANSPOSE> void load_matrices(unsigned (&to)[4], const void* row) {
  machine::load_matrices(to, row, TRANSPOSE);
}

template <class Left, class Sum> void mma(Sum (&sum)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  machine::mma(type_of<Left>, sum, a, b0, b1);
}

inline void barrier_arrive(const void* barrier) { machine::barrier_arrive(barrier, 0); }
inline void barrier_expect(const void* barrier, int bytes) { machine::barrier_arrive(barrier, bytes); }

inline void load_box(void* to, const TensorMap* map, const int (&corner)[5], const void* barrier) {
  machine::load_box(to, *reinterpret_cast<const machine::Map*>(map), corner, barrier);
}

template <class Half, bool A_K_MAJOR, bool B_K_MAJOR, int SUMS>
void wgmma(float (&sum)[SUMS], unsigned long long a, unsigned long long b, bool add) {
  machine::wgmma(type_of<Half>, A_K_MAJOR, B_K_MAJOR, sum, SUMS, a, b, add);
}

template <int PENDING> void wait_products() { machine::wait_products(PENDING); }

// Fences order what the emulator never reorders.
inline void fence_for_copy_engine() {}
inline void begin_products() {}
template <int COUNT> void pin(float (&)[COUNT]) {}

#endif

// The driver passes arguments as an array of pointers, to bytes that need not be aligned.
template <class T> T argument(void**& pointers) {
  T value;
  __builtin_memcpy(&value, *pointers++, sizeof(T));
  return value;
}

template <class... Parameters> struct Invoke {
  Invoke(void (*kernel)(Parameters...), Parameters... arguments) { kernel(arguments...); }
};

template <class... Parameters> void enter(void (*kernel)(Parameters...), void** pointers) {
  Invoke<Parameters...>{kernel, argument<Parameters>(pointers)...};  // braces evaluate left to right
}

template <class... Parameters> int size_of(void (*)(Parameters...), int which) {
  const int sizes[] = {int(sizeof(Parameters))..., 0};
  return sizes[which];
}

#define ENTRY(KERNEL)                                                             \
  extern "C" void enter_##KERNEL(void** pointers) { enter(KERNEL, pointers); }    \
  extern "C" int parameter_bytes_##KERNEL(int which) { return size_of(KERNEL, which); }
