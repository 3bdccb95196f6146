// Tensor cores by mma.sync, fed by ldmatrix from a cp.async pipeline.
#include "finish.cuh"
#include "pipeline.cuh"
#include "staging.cuh"

constexpr int MMA_K = 32 / sizeof(A);

// Sixteen rows of A or columns of B, MMA_K deep, spread over a warp. A register holds one quarter:
// half of the sixteen, and half of the depth. The instruction orders the quarters differently for A and B.
template <class Tile, bool IS_A> struct Fragment {
  static constexpr int SIZE = sizeof(typename Tile::Element);
  // ldmatrix can only transpose pairs of bytes, so there the halves are the even and the odd positions.
  static constexpr bool INTERLEAVED = SIZE == 1 && !Tile::K_MAJOR;

  u32 quarter[4];

  static constexpr int half_of(int q) { return IS_A ? q % 2 : q / 2; }
  static constexpr int depth_of(int q) { return IS_A ? q / 2 : q % 2; }
  static constexpr int position(int half, int i) { return INTERLEAVED ? 2 * i + half : 8 * half + i; }

  DEVICE void read(const u8* tile, int first, int k) {
    const u32 lane = threadIdx.x % 32, row = lane % 8, half = half_of(lane / 8), deep = depth_of(lane / 8);
    if constexpr (Tile::K_MAJOR) {
      load_matrices<false>(quarter, tile + Tile::offset(first + 8 * half + row, k * SIZE + CHUNK * deep));
    } else if constexpr (SIZE == 2) {
      load_matrices<true>(quarter, tile + Tile::offset(k + 8 * deep + row, (first + 8 * half) * SIZE));
    } else if constexpr (SIZE == 1) {
      // Two matrices bring a lane four depths of two positions, which byte permutes then part.
      u32 pairs[4];
      const u32 d = lane / 16 * 16 + row / 2 * 4 + lane / 8 % 2 * 2 + row % 2;
      load_matrices<true>(pairs, tile + Tile::offset(k + d, first));
      UNROLL for (int q = 0; q < 4; ++q)
        quarter[q] = __byte_perm(pairs[2 * depth_of(q)], pairs[2 * depth_of(q) + 1], half_of(q) ? 0x7531 : 0x6420);
    } else {
      UNROLL for (int q = 0; q < 4; ++q) {
        const u32 d = 4 * depth_of(q) + lane % 4, along = position(half_of(q), lane / 4);
        quarter[q] = load<u32>(tile + Tile::offset(k + d, (first + along) * SIZE));
      }
    }
    if constexpr (SIZE == 4) UNROLL for (int q = 0; q < 4; ++q) quarter[q] = round_to_tf32(quarter[q]);
  }
};

using FragmentA = Fragment<TileA, true>;
using FragmentB = Fragment<TileB, false>;
constexpr int DOWN = WARP_M / 16, ACROSS = WARP_N / 16;
static_assert(SHARED_BYTES >= Staging<BLOCK_M, BLOCK_N>::BYTES);

extern "C" __global__ void __launch_bounds__(THREADS, SQUEEZE ? 0 : 1) gemm(const Call call) {
  const Job job(call, blockIdx.x);
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const int top = warp / WARPS_N * WARP_M, left = warp % WARPS_N * WARP_N;

  Acc sum[DOWN][ACROSS][2][4] = {};
  for_each_step(call, job, [&](const u8* tile_a, const u8* tile_b) {
    UNROLL for (int k = 0; k < BLOCK_K; k += MMA_K) {
      FragmentA a[DOWN];
      FragmentB b[ACROSS];
      UNROLL for (int i = 0; i < DOWN; ++i) a[i].read(tile_a, top + 16 * i, k);
      UNROLL for (int j = 0; j < ACROSS; ++j) b[j].read(tile_b, left + 16 * j, k);
      UNROLL for (int j = 0; j < ACROSS; ++j)
        UNROLL for (int i = 0; i < DOWN; ++i)
          UNROLL for (int half = 0; half < 2; ++half)
            mma<A>(sum[i][j][half], a[i].quarter, b[j].quarter[2 * half], b[j].quarter[2 * half + 1]);
    }
  });

  // Of each 16×8 product, a lane holds two neighbouring columns in one row of either half of A.
  const Staging<BLOCK_M, BLOCK_N> staging(shared_memory(), call, job);
  UNROLL for (int i = 0; i < DOWN; ++i)
    UNROLL for (int j = 0; j < ACROSS; ++j)
      UNROLL for (int half = 0; half < 2; ++half) {
        const int row = top + 16 * i + FragmentA::position(half, lane / 4);
        const int column = left + 16 * j + FragmentB::position(0, lane % 4 * 2);
        const Acc *first = sum[i][j][0] + 2 * half, *second = sum[i][j][1] + 2 * half;
        if constexpr (FragmentB::INTERLEAVED) {
          staging.put<4>(row, column, {first[0], second[0], first[1], second[1]});
        } else {
          staging.put<2>(row, column, {first[0], first[1]});
          staging.put<2>(row, column + 8, {second[0], second[1]});
        }
      }
  __syncthreads();
  staging.flush<THREADS>(threadIdx.x);
}
