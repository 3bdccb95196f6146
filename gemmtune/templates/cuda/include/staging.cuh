// Results pass through shared memory, so that they reach global memory as whole, aligned chunks.
#pragma once
#include "epilogue.cuh"
#include "job.cuh"

// Each row lies as far past a chunk's start here as it does in the output. So with an odd leading
// dimension too, only the ends of a row are stored an element at a time.
template <int ROWS, int COLUMNS> struct Staging {
  using T = Output::Element;
  static constexpr int WIDTH = CHUNK / sizeof(T), BYTES = ROWS * OUT_PITCH;
  static constexpr bool ALIGNED = OUT_ALIGN == CHUNK;
  // A tile as wide as a dense output is one run of memory, with only two ends.
  static constexpr bool FLAT = !ALIGNED && N != RUNTIME && N <= COLUMNS && Output::LD == N;
  static_assert(COLUMNS % WIDTH == 0 && OUT_PITCH % CHUNK == 0 && OUT_PITCH >= COLUMNS * sizeof(T) + CHUNK);

  u8* memory;
  Output output;
  int rows, columns;

  DEVICE Staging(u8* memory, const Call& call, const Job& job, int top = 0, int left = 0)
      : memory(memory), output(call, job.matrix, job.split, job.row + top, job.column + left),
        rows(inside<M, ROWS>(call.m() - job.row - top)), columns(inside<N, COLUMNS>(call.n() - job.column - left)) {}

  DEVICE T* destination(int row) const { return output.data + row * output.ld; }
  DEVICE int skew(int row) const { return ALIGNED ? 0 : u32(u64(destination(row))) / sizeof(T) % WIDTH; }

  DEVICE T* staged(int row) const {
    if constexpr (FLAT) return reinterpret_cast<T*>(memory) + skew(0) + row * int(N);
    else return reinterpret_cast<T*>(memory + row * OUT_PITCH) + skew(row);
  }

  // Takes the sums of COUNT neighbouring columns, the first a multiple of COUNT.
  template <int COUNT> DEVICE void put(int row, int column, const Acc (&sums)[COUNT]) const {
    constexpr int STEP = least(COUNT, int(WIDTH));
    UNROLL for (int first = 0; first < COUNT; first += STEP) {
      // Positions past the edge borrow the edge's C and bias, which spares a branch. They are never stored.
      decltype(output.value(sums[0], 0, 0)) values[STEP];
      UNROLL for (int i = 0; i < STEP; ++i)
        values[i] = output.value(sums[first + i], least(row, rows - 1), least(column + first + i, columns - 1));
      const Pack<T, STEP> rounded = narrow<T>(values);
      T* to = staged(row) + column + first;
      if constexpr (ALIGNED) store(to, rounded);
      else UNROLL for (int i = 0; i < STEP; ++i) if (!FLAT || column + first + i < N) to[i] = rounded.at[i];
    }
  }

  // A team of threads stores the tile, once all of them have put their part.
  template <int TEAM> DEVICE void flush(u32 member) const {
    constexpr u32 RUNS = FLAT ? 1 : ROWS, CHUNKS = ceil_div(FLAT ? ROWS * int(N) : COLUMNS, WIDTH);
    const int runs = FLAT ? 1 : rows, length = FLAT ? rows * int(N) : columns;
    const auto head = [&](int run) { return least((WIDTH - skew(run)) % WIDTH, length); };

    _Pragma("unroll 8") for (u32 turn = 0; turn < ceil_div(RUNS * CHUNKS, TEAM); ++turn) {
      const u32 chunk = turn * TEAM + member;
      const int run = chunk / CHUNKS, at = head(run) + chunk % CHUNKS * WIDTH;
      if (run < runs && at + WIDTH <= length)
        store_global(destination(run) + at, load<Chunk>(staged(run) + at));
    }

    if (WIDTH == 1 || (ALIGNED && length % WIDTH == 0)) return;
    for (u32 end = member; end < runs * 2 * WIDTH; end += TEAM) {
      const int run = end / (2 * WIDTH), tail = length - (length - head(run)) % WIDTH;
      const bool in_tail = end / WIDTH % 2;
      const int at = (in_tail ? tail : 0) + end % WIDTH;
      if (at < (in_tail ? length : head(run))) destination(run)[at] = staged(run)[at];
    }
  }
};
