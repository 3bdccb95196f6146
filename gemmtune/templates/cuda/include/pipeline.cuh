// Streams tiles of A and B through a ring of stages in shared memory, each tile laid out as it is stored.
#pragma once
#include "job.cuh"
#include "ptx.cuh"
#include "window.cuh"

// EXTENT rows of A or columns of B, BLOCK_K deep. SIZE is the whole axis: M or N.
template <class T, i64 SIZE, int EXTENT, bool IS_K_MAJOR, int ALIGN, int PITCH> struct Operand {
  using Element = T;
  static constexpr bool K_MAJOR = IS_K_MAJOR;
  static constexpr int ROWS = K_MAJOR ? EXTENT : BLOCK_K, ROW_BYTES = (K_MAJOR ? BLOCK_K : EXTENT) * sizeof(T);
  static constexpr int BYTES = ROWS * PITCH;
  static_assert(ROW_BYTES % CHUNK == 0 && PITCH % CHUNK == 0 && PITCH >= ROW_BYTES);

  // Where a byte of a stored row lies in the tile. Eight rows must put a column's chunks in different banks.
  // A pitch of an odd number of chunks does that by itself. Otherwise the row's number permutes its chunks.
  DEVICE static u32 offset(u32 row, u32 byte) {
    constexpr u32 SWIZZLE = power_in(PITCH / CHUNK, 8);
    return row * PITCH + (byte ^ (row / (8 / SWIZZLE) % SWIZZLE * CHUNK));
  }

  // cp.async moves 4, 8 or 16 aligned bytes. Rows that lie worse than that pass through registers.
  static constexpr bool ASYNC = ALIGN >= 4;
  static constexpr int PIECE = ASYNC ? ALIGN : CHUNK, PER_ROW = ROW_BYTES / PIECE;
  static constexpr int TURNS = ceil_div(ROWS * PER_ROW, THREADS);

  const u8* corner;
  i64 ld_bytes;
  int extent;
  Window<ALIGN> held[ASYNC ? 1 : TURNS];

  DEVICE Operand(const T* matrix, i64 ld, i64 first, i64 size, i64 k)
      : corner(reinterpret_cast<const u8*>(matrix + (K_MAJOR ? first * ld + k : k * ld + first))),
        ld_bytes(ld * i64(sizeof(T))), extent(inside<SIZE, EXTENT>(size - first)) {}

  // Calls visit(turn, place in the tile, source, bytes inside the matrix) for this thread's pieces.
  template <class Visit> DEVICE void for_each_piece(int depth, Visit visit) const {
    const int rows = K_MAJOR ? extent : depth, row_bytes = (K_MAJOR ? depth : extent) * sizeof(T);
    UNROLL for (int turn = 0; turn < TURNS; ++turn) {
      // If a turn covers whole rows, a thread keeps its column and its addresses differ by constants.
      constexpr bool WHOLE_ROWS = THREADS % PER_ROW == 0;
      const u32 piece = threadIdx.x + (WHOLE_ROWS ? 0 : turn * THREADS);
      const int top = piece / PER_ROW, below = WHOLE_ROWS ? turn * (THREADS / PER_ROW) : 0;
      const int row = top + below, byte = piece % PER_ROW * PIECE;
      if ((turn + 1) * THREADS > ROWS * PER_ROW && row >= ROWS) break;
      const int valid = rows < ROWS && row >= rows ? 0
                        : row_bytes == ROW_BYTES   ? PIECE
                                                   : most(0, least(row_bytes - byte, int(PIECE)));
      visit(turn, offset(row, byte), corner + top * ld_bytes + byte + below * ld_bytes, valid);
    }
  }

  DEVICE void begin_load(u8* tile, int depth) {
    for_each_piece(depth, [&](int turn, u32 place, const u8* from, int valid) {
      if constexpr (ASYNC) copy_async<PIECE>(tile + place, from, valid);
      else held[turn].fetch(from, valid);
    });
  }

  DEVICE void end_load(u8* tile, int depth) {
    if constexpr (!ASYNC)
      for_each_piece(depth, [&](int turn, u32 place, const u8* from, int valid) {
        store(tile + place, held[turn].bytes(from, valid));
      });
    corner += K_MAJOR ? ROW_BYTES : ROWS * ld_bytes;
  }
};

using TileA = Operand<A, M, BLOCK_M, A_K_MAJOR, A_ALIGN, A_PITCH>;
using TileB = Operand<B, N, BLOCK_N, B_K_MAJOR, B_ALIGN, B_PITCH>;

constexpr int STAGE_BYTES = TileA::BYTES + TileB::BYTES;
// A short K never reaches the later stages, and the memory they would take lets more blocks run.
static_assert(SHARED_BYTES >= STAGE_BYTES * least<i64>(STAGES, ceil_div(MAX_K, BLOCK_K * SPLIT_K)));

// Calls multiply(tile of A, tile of B) for each step along K, with the next STAGES - 1 on their way.
// Shared memory is free again on return.
template <class Multiply> DEVICE void for_each_step(const Call& call, const Job& job, Multiply multiply) {
  const Place place = call.locate(job.matrix);
  TileA a(place.a, call.lda(), job.row, call.m(), job.k);
  TileB b(place.b, call.ldb(), job.column, call.n(), job.k);
  const int steps = ceil_div(job.depth, BLOCK_K);
  const int last_depth = inside<K, BLOCK_K>(job.depth - i64(steps - 1) * BLOCK_K);
  const auto stage = [](int number) { return shared_memory() + number * STAGE_BYTES; };

  const auto load_around = [&](int step, u8* tiles, auto work) {
    const int depth = step == steps - 1 ? last_depth : BLOCK_K;
    if (step < steps) a.begin_load(tiles, depth), b.begin_load(tiles + TileA::BYTES, depth);
    commit_copies();
    work();
    if (step < steps) a.end_load(tiles, depth), b.end_load(tiles + TileA::BYTES, depth);
  };

  UNROLL for (int step = 0; step < STAGES - 1; ++step) load_around(step, stage(step), [] {});

  int reading = 0, writing = STAGES - 1;
  _Pragma("unroll 1") for (int step = 0; step < steps; ++step) {
    wait_copies<STAGES - 2>();
    __syncthreads();  // this step's tiles have landed, and the last step's have been read
    load_around(step + STAGES - 1, stage(writing), [&] { multiply(stage(reading), stage(reading) + TileA::BYTES); });
    writing = reading;
    reading = reading == STAGES - 1 ? 0 : reading + 1;
  }
  __syncthreads();
}
