// Which tile of which matrix a block computes. The grid has one axis, as only that one can pass 65,535.
#pragma once
#include "call.cuh"

struct Job {
  u32 matrix, split;
  i64 row, column;  // the tile's corner in C
  i64 k, depth;     // this split's share of K

  DEVICE static u32 count(const Call& call) {
    return call.batch * SPLIT_K * ceil_div(call.m(), BLOCK_M) * ceil_div(call.n(), BLOCK_N);
  }

  DEVICE Job(const Call& call, u32 number) {
    const u32 down = ceil_div(call.m(), BLOCK_M), across = ceil_div(call.n(), BLOCK_N);
    const u32 tile = number % (down * across), rest = number / (down * across);
    split = rest % SPLIT_K;
    matrix = rest / SPLIT_K;

    // Tiles go down a band of GROUP_M rows before they go across, so that blocks running together share L2.
    const u32 band = least<u32>(GROUP_M, down), top = tile / (band * across) * band;
    const u32 height = down % band == 0 ? band : least(down - top, band), in_band = tile - top * across;
    row = i64(top + in_band % height) * BLOCK_M;
    column = i64(in_band / height) * BLOCK_N;

    const i64 share = ceil_div(call.k(), BLOCK_K * SPLIT_K) * BLOCK_K;
    k = split * share;
    depth = SPLIT_K == 1 ? call.k() : most<i64>(0, least(share, call.k() - k));
  }
};
