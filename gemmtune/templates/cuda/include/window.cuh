// Sixteen bytes from any address, at nearly the cost of an aligned load.
#pragma once
#include "types.cuh"

// Loads the one or two aligned chunks that hold the bytes wanted, and so never touches another page.
// Nothing waits for memory until `bytes`. ALIGN is what is known of the address.
template <int ALIGN> struct Window {
  Chunk low, high;

  DEVICE static u32 skew(const void* from) { return u32(u64(from)) & (CHUNK - ALIGN); }

  DEVICE void fetch(const void* from, int valid) {
    const u8* first = static_cast<const u8*>(from) - skew(from);
    low = high = Chunk{};
    if (valid > 0) low = load<Chunk>(first);
    if (ALIGN < CHUNK && valid > 0 && skew(from) + valid > CHUNK) high = load<Chunk>(first + CHUNK);
  }

  // The first `valid` bytes at `from`, then zeros.
  DEVICE Chunk bytes(const void* from, int valid) const {
    u32 word[8] = {low.at[0], low.at[1], low.at[2], low.at[3], high.at[0], high.at[1], high.at[2], high.at[3]};
    // Registers cannot be indexed at run time, so the shift is made of selects.
    const u32 shift = skew(from);
    UNROLL for (int i = 0; i < 6; ++i) word[i] = shift & 8 ? word[i + 2] : word[i];
    UNROLL for (int i = 0; i < 5; ++i) word[i] = shift & 4 ? word[i + 1] : word[i];
    Chunk chunk;
    UNROLL for (int i = 0; i < 4; ++i) chunk.at[i] = __funnelshift_r(word[i], word[i + 1], 8 * (shift & 3));
    if (valid < CHUNK) {
      UNROLL for (int i = 0; i < 4; ++i) chunk.at[i] &= __funnelshift_lc(~0u, 0, 8 * most(valid - 4 * i, 0));
    }
    return chunk;
  }
};
