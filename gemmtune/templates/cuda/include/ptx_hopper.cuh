// Hopper's instructions: barriers in shared memory, the copy engine (TMA) and warpgroup products.
#pragma once
#include "ptx.cuh"

// The driver's opaque description of an operand, as five axes.
struct alignas(64) TensorMap { u64 opaque[16]; };

// Tells wgmma where a tile with the 128-byte swizzle lies. The groups of eight stored rows are
// `group_bytes` apart. If K is not the contiguous axis, the strips 64 elements wide are `strip_bytes` apart.
constexpr u64 describe_tile(u32 address, u32 strip_bytes, u32 group_bytes) {
  return (address & 0x3ffff) >> 4 | u64(strip_bytes >> 4) << 16 | u64(group_bytes >> 4) << 32 | 1ULL << 62;
}

#ifndef GEMMTUNE_EMULATED

DEVICE void barrier_init(u64* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;"
               :: "r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

DEVICE void barrier_arrive(u64* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(shared_address(barrier)) : "memory");
}

// Arrives, and holds the phase open until the copy engine has delivered `bytes` more.
DEVICE void barrier_expect(u64* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               :: "r"(shared_address(barrier)), "r"(bytes) : "memory");
}

// Waits for the end of the phase of this parity. On a new barrier, parity 1 counts as ended.
DEVICE void barrier_wait(u64* barrier, u32 parity) {
  asm volatile("{\n.reg .pred ended;\nAGAIN:\n"
               "mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
               "@!ended bra AGAIN;\n}" :: "r"(shared_address(barrier)), "r"(parity) : "memory");
}

// Lets the copy engine see what this thread has written to shared memory.
DEVICE void fence_for_copy_engine() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Starts to load the box with this corner, innermost axis first. What lies outside the operand becomes zero.
DEVICE void load_box(void* to, const TensorMap* map, const int (&corner)[5], u64* barrier) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
               :: "r"(shared_address(to)), "l"(map), "r"(shared_address(barrier)),
                  "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]) : "memory");
}

// Starts to copy whole, aligned chunks from shared to global memory.
DEVICE void store_bulk(void* to, const void* from, int bytes) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\ncp.async.bulk.commit_group;"
               :: "l"(to), "r"(shared_address(from)), "r"(bytes) : "memory");
}

// Waits until this thread's bulk stores have read their shared memory.
DEVICE void wait_bulk_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int PENDING> DEVICE void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of these registers past the wait for their products.
template <int COUNT> DEVICE void pin(float (&sum)[COUNT]) {
  UNROLL for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(sum[i]) :: "memory");
}

// The instruction names every register that it sums into.
#define NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NAMES_64 NAMES_32 ", " \
  "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NAMES_96 NAMES_64 ", " \
  "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define NAMES_128 NAMES_96 ", " \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define FOUR(i) "+f"(sum[i]), "+f"(sum[i + 1]), "+f"(sum[i + 2]), "+f"(sum[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define SUMS_32 SIXTEEN(0), SIXTEEN(16)
#define SUMS_64 SUMS_32, SIXTEEN(32), SIXTEEN(48)
#define SUMS_96 SUMS_64, SIXTEEN(64), SIXTEEN(80)
#define SUMS_128 SUMS_96, SIXTEEN(96), SIXTEEN(112)

#define WGMMA_OF(TYPE, WIDTH, COUNT, TILES, ADD, TRANSPOSES)                                            \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " ADD ", 0;\n"                                     \
               "wgmma.mma_async.sync.aligned.m64n" #WIDTH "k16.f32." TYPE "." TYPE                      \
               " {" NAMES_##COUNT "}, " TILES ", add, 1, 1, " TRANSPOSES ";\n}"                         \
               : SUMS_##COUNT : "l"(a), "l"(b), "r"(int(add)), "n"(int(!A_K_MAJOR)), "n"(int(!B_K_MAJOR)))
#define WGMMA(WIDTH, COUNT, TILES, ADD, TRANSPOSES)                                                     \
  if constexpr (SUMS == COUNT && is_same<Half, f16>) WGMMA_OF("f16", WIDTH, COUNT, TILES, ADD, TRANSPOSES); \
  else if constexpr (SUMS == COUNT) WGMMA_OF("bf16", WIDTH, COUNT, TILES, ADD, TRANSPOSES)

// Four warps start a product of 64 rows by 2·SUMS columns, 16 deep. It replaces `sum` unless `add`.
template <class Half, bool A_K_MAJOR, bool B_K_MAJOR, int SUMS>
DEVICE void wgmma(float (&sum)[SUMS], u64 a, u64 b, bool add) {
  static_assert(SUMS % 32 == 0 && SUMS <= 128);
  WGMMA(64, 32, "%32, %33", "%34", "%35, %36");
  WGMMA(128, 64, "%64, %65", "%66", "%67, %68");
  WGMMA(192, 96, "%96, %97", "%98", "%99, %100");
  WGMMA(256, 128, "%128, %129", "%130", "%131, %132");
}

#endif
