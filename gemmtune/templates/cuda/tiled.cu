// Shared-memory and register tiling on the ordinary arithmetic units. It assumes no warp size.
#include "finish.cuh"
#include "pipeline.cuh"
#include "staging.cuh"

// One instruction multiplies a word: four bytes of K by dp4a, or else one element.
constexpr int WORD_DEPTH = sizeof(A) == 1 ? 4 : 1, SLICE_WORDS = VECTOR_BYTES / sizeof(A) / WORD_DEPTH;

template <class Left, class Right>
DEVICE Acc multiply_words(Pack<Left, WORD_DEPTH> a, Pack<Right, WORD_DEPTH> b, Acc sum) {
  if constexpr (WORD_DEPTH == 4) return dot4<Left>(bit_cast<u32>(a), bit_cast<u32>(b), sum);
  else return multiply_add(widen(a.at[0]), widen(b.at[0]), sum);
}

// A thread's COUNT rows of A or columns of B, one vector deep. PEERS threads share that axis of the tile.
template <class Tile, int COUNT, int PEERS> struct Slice {
  using T = typename Tile::Element;
  using Word = Pack<T, WORD_DEPTH>;
  // Peers take turns at runs of this many, so that they read neighbouring vectors.
  static constexpr int RUN = Tile::K_MAJOR ? 1 : power_in(COUNT, VECTOR_BYTES / sizeof(T));

  Pack<Word, SLICE_WORDS> words[COUNT];

  DEVICE static int position(int peer, int i) { return (i / RUN * PEERS + peer) * RUN + i % RUN; }

  DEVICE Slice(const u8* tile, int peer, int k) {
    UNROLL for (int i = 0; i < COUNT; i += RUN) {
      if constexpr (Tile::K_MAJOR) {
        words[i] = load<Pack<Word, SLICE_WORDS>>(tile + Tile::offset(position(peer, i), k * sizeof(T)));
      } else {
        UNROLL for (int d = 0; d < SLICE_WORDS * WORD_DEPTH; ++d) {
          const auto run = load<Pack<T, RUN>>(tile + Tile::offset(k + d, position(peer, i) * sizeof(T)));
          UNROLL for (int r = 0; r < RUN; ++r) words[i + r].at[d / WORD_DEPTH].at[d % WORD_DEPTH] = run.at[r];
        }
      }
    }
  }
};

using SliceA = Slice<TileA, THREAD_M, THREADS_M>;
using SliceB = Slice<TileB, THREAD_N, THREADS_N>;
static_assert(SHARED_BYTES >= Staging<BLOCK_M, BLOCK_N>::BYTES);

extern "C" __global__ void __launch_bounds__(THREADS) gemm(const Call call) {
  const Job job(call, blockIdx.x);

  // Neighbouring threads form patches eight wide, which read few distinct chunks of either tile.
  constexpr u32 PATCH = least(THREADS_N, 8);
  const int down = threadIdx.x / PATCH % THREADS_M;
  const int across = threadIdx.x / (PATCH * THREADS_M) * PATCH + threadIdx.x % PATCH;

  Acc sum[THREAD_M][THREAD_N] = {};
  for_each_step(call, job, [&](const u8* tile_a, const u8* tile_b) {
    UNROLL for (int k = 0; k < BLOCK_K; k += SLICE_WORDS * WORD_DEPTH) {
      const SliceA a(tile_a, down, k);
      const SliceB b(tile_b, across, k);
      UNROLL for (int word = 0; word < SLICE_WORDS; ++word)
        UNROLL for (int i = 0; i < THREAD_M; ++i)
          UNROLL for (int j = 0; j < THREAD_N; ++j)
            sum[i][j] = multiply_words(a.words[i].at[word], b.words[j].at[word], sum[i][j]);
    }
  });

  const Staging<BLOCK_M, BLOCK_N> staging(shared_memory(), call, job);
  UNROLL for (int i = 0; i < THREAD_M; ++i)
    UNROLL for (int j = 0; j < THREAD_N; j += SliceB::RUN) {
      Acc run[SliceB::RUN];
      UNROLL for (int r = 0; r < SliceB::RUN; ++r) run[r] = sum[i][j + r];
      staging.put(SliceA::position(down, i), SliceB::position(across, j), run);
    }
  __syncthreads();
  staging.flush<THREADS>(threadIdx.x);
}
