// The instructions that C++ cannot spell, each behind one small function, up to Ampere.
// The tests' emulator defines GEMMTUNE_EMULATED and brings its own of each.
#pragma once
#include "types.cuh"

#ifndef GEMMTUNE_EMULATED

DEVICE u8* shared_memory() {
  extern __shared__ __attribute__((aligned(1024))) u8 block_memory[];
  return block_memory;
}

#ifdef __HIP__

DEVICE float half_to_float(u16 bits) { return bit_cast<_Float16>(bits); }
DEVICE u16 float_to_half(float x) { return bit_cast<u16>(_Float16(x)); }

template <class Left> DEVICE i32 dot4(u32 a, u32 b, i32 sum) {
  UNROLL for (int shift = 0; shift < 32; shift += 8) sum = u32(sum) + Left(a >> shift) * i8(b >> shift);
  return sum;
}

#else

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

DEVICE float half_to_float(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

DEVICE u16 float_to_half(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

// Adds four products of bytes. Those of `a` are of type Left, and those of `b` signed.
template <class Left> DEVICE i32 dot4(u32 a, u32 b, i32 sum) {
  if constexpr (is_same<Left, u8>) asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  else asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

#endif

#if __CUDA_ARCH__ >= 800

// Rounds two floats to a 16-bit type in one instruction.
template <class Half> DEVICE u32 round_pair(float low, float high) {
  u32 pair;
  if constexpr (is_same<Half, f16>) asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Left to itself, the compiler often stores a chunk to global memory a word at a time.
template <class P> DEVICE void store_global(void* to, const P& pack) {
  if constexpr (sizeof(P) == CHUNK) {
    const auto words = bit_cast<uint4>(pack);
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                 :: "l"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
  } else {
    store(to, pack);
  }
}

// Starts to copy BYTES to shared memory. Only the first `valid` are read, and the rest become zero.
template <int BYTES> DEVICE void copy_async(void* to, const void* from, int valid) {
  if constexpr (BYTES == CHUNK)  // only this width can bypass L1
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :: "r"(shared_address(to)), "l"(from), "r"(valid) : "memory");
  else
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;"
                 :: "r"(shared_address(to)), "l"(from), "n"(BYTES), "r"(valid) : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until no more than PENDING of this thread's groups of copies are in flight.
template <int PENDING> DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
}

// Loads four 8×8 matrices of 16-bit elements. Lane 8q + r points at row r of matrix q.
template <bool TRANSPOSE> DEVICE void load_matrices(u32 (&to)[4], const void* row) {
#define LDMATRIX(FORM)                                                                    \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" FORM ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory")
  if constexpr (TRANSPOSE) LDMATRIX(".trans");
  else LDMATRIX("");
}

DEVICE u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bit_cast<float>(bits)));
  return bits;
}

// A warp adds the product of 16 rows of A and 8 columns of B, 32 bytes deep. Left is A's type.
template <class Left, class Sum> DEVICE void mma(Sum (&sum)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(FORM, SUM)                                                                                      \
  asm volatile("mma.sync.aligned." FORM " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : SUM(sum[0]), SUM(sum[1]), SUM(sum[2]), SUM(sum[3])                                         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (is_same<Left, f16>) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  else if constexpr (is_same<Left, bf16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  else if constexpr (is_same<Left, float>) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  else if constexpr (is_same<Left, i8>) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  else MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
}

#endif
#endif

// Turing and AMD do the same in plain C++.
#if __CUDA_ARCH__ < 800

template <class Half> DEVICE u32 round_pair(float low, float high) {
  const auto round = [](float x) -> u32 {
    if (is_same<Half, f16>) return float_to_half(x);
    const u32 bits = bit_cast<u32>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

template <class P> DEVICE void store_global(void* to, const P& pack) { store(to, pack); }

template <int BYTES> DEVICE void copy_async(void* to, const void* from, int valid) {
  if (valid == BYTES) return store(to, load<Pack<u8, BYTES>>(from));
  for (int i = 0; i < BYTES; ++i) static_cast<u8*>(to)[i] = i < valid ? static_cast<const u8*>(from)[i] : 0;
}

DEVICE void commit_copies() {}
template <int PENDING> DEVICE void wait_copies() {}

#endif
