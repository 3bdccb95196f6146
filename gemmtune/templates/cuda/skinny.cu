// Up to eight rows. B goes from memory to registers once, in whole chunks, and its bandwidth is the limit.
#include "finish.cuh"
#include "job.cuh"
#include "window.cuh"

// LANES threads lie along B's stored rows, a chunk each. Every thread has CHUNKS stored rows in flight.
constexpr int WIDTH = CHUNK / sizeof(B), TEAMS = THREADS / LANES;
constexpr int THREAD_K = B_K_MAJOR ? WIDTH : CHUNKS, THREAD_N = B_K_MAJOR ? CHUNKS : WIDTH;
static_assert(BLOCK_K == THREAD_K * (B_K_MAJOR ? LANES : TEAMS) && BLOCK_N == THREAD_N * (B_K_MAJOR ? TEAMS : LANES));

// Threads that share columns add their sums by shuffles as far as a warp reaches, then in shared memory.
constexpr int NEAREST = B_K_MAJOR ? 1 : LANES, FARTHEST = B_K_MAJOR ? least(LANES, 32) : most(LANES, 32);
constexpr int PEERS = FARTHEST / NEAREST, PARTS = BLOCK_K / THREAD_K / PEERS;

union Shared {
  Acc panel[BLOCK_M][PANEL_K];  // a stretch of A, widened, with zeros past its edges
  Acc parts[PARTS][BLOCK_M][BLOCK_N];
};
static_assert(sizeof(Shared) == SHARED_BYTES && PANEL_K % BLOCK_K == 0);

DEVICE Acc from_lane(Acc x, int distance) {
  auto words = bit_cast<Pack<u32, sizeof(Acc) / 4>>(x);
  UNROLL for (u32& word : words.at) word = __shfl_xor_sync(~0u, word, distance);
  return bit_cast<Acc>(words);
}

DEVICE void load_panel(const Call& call, const A* a, i64 k, int depth, Shared& shared) {
  _Pragma("unroll 8") for (u32 at = threadIdx.x; at < BLOCK_M * PANEL_K; at += THREADS) {
    const int row = A_K_MAJOR ? at / PANEL_K : at % BLOCK_M, d = A_K_MAJOR ? at % PANEL_K : at / BLOCK_M;
    const i64 offset = A_K_MAJOR ? row * call.lda() + k + d : (k + d) * call.lda() + row;
    shared.panel[row][d] = row < call.m() && d < depth ? widen(a[offset]) : Acc{};
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) gemm(const Call call) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const Job job(call, blockIdx.x);
  const Place place = call.locate(job.matrix);
  const int lane = threadIdx.x % LANES, team = threadIdx.x / LANES;
  const int deep = B_K_MAJOR ? lane : team, left = (B_K_MAJOR ? team : lane) * THREAD_N;
  const int block_columns = inside<N, BLOCK_N>(call.n() - job.column);
  const int columns = block_columns == BLOCK_N ? THREAD_N : least(block_columns - left, int(THREAD_N));

  // Calls visit(chunk's number, its address, its bytes inside B) for this thread's part of a step.
  const auto for_each_chunk = [&](i64 step, auto visit) {
    const int step_depth = inside<K, BLOCK_K>(job.depth - step);
    const int depth = step_depth == BLOCK_K ? THREAD_K : least(step_depth - deep * THREAD_K, int(THREAD_K));
    const i64 k = job.k + step + deep * THREAD_K, column = job.column + left;
    const B* corner = place.b + (B_K_MAJOR ? column * call.ldb() + k : k * call.ldb() + column);
    UNROLL for (int c = 0; c < CHUNKS; ++c) {
      const int valid = B_K_MAJOR ? (c < columns ? depth : 0) : (c < depth ? columns : 0);
      visit(c, corner + c * call.ldb(), valid * int(sizeof(B)));
    }
  };

  // The next step's chunks are on their way while this step's are multiplied.
  Window<B_ALIGN> windows[CHUNKS];
  const auto fetch = [&](int c, const B* from, int valid) { windows[c].fetch(from, valid); };
  if (job.depth > 0) for_each_chunk(0, fetch);

  Acc sum[BLOCK_M][THREAD_N] = {};
  _Pragma("unroll 1") for (i64 step = 0; step < job.depth; step += BLOCK_K) {
    const u32 in_panel = u64(step) % PANEL_K;
    if (in_panel == 0) {
      __syncthreads();
      load_panel(call, place.a, job.k + step, least<i64>(job.depth - step, PANEL_K), shared);
      __syncthreads();
    }
    Pack<B, WIDTH> b[CHUNKS];
    for_each_chunk(step, [&](int c, const B* from, int valid) {
      b[c] = bit_cast<Pack<B, WIDTH>>(windows[c].bytes(from, valid));
    });
    if (step + BLOCK_K < job.depth) for_each_chunk(step + BLOCK_K, fetch);

    constexpr int RUN = power_in(THREAD_K, CHUNK / sizeof(Acc));
    UNROLL for (int first = 0; first < THREAD_K; first += RUN)
      UNROLL for (int i = 0; i < BLOCK_M; ++i) {
        const auto a = load<Pack<Acc, RUN>>(&shared.panel[i][in_panel + deep * THREAD_K + first]);
        UNROLL for (int d = first; d < first + RUN; ++d)
          UNROLL for (int j = 0; j < THREAD_N; ++j)
            sum[i][j] = multiply_add(a.at[d - first], widen(B_K_MAJOR ? b[j].at[d] : b[d].at[j]), sum[i][j]);
      }
  }

  __syncthreads();
  UNROLL for (int i = 0; i < BLOCK_M; ++i)
    UNROLL for (int j = 0; j < THREAD_N; ++j) {
      UNROLL for (int distance = NEAREST; distance < FARTHEST; distance *= 2)
        sum[i][j] = add(sum[i][j], from_lane(sum[i][j], distance));
      if (deep % PEERS == 0) shared.parts[deep / PEERS][i][left + j] = sum[i][j];
    }
  __syncthreads();

  const Output output(call, job.matrix, job.split, 0, job.column);
  for (u32 at = threadIdx.x; at < call.m() * BLOCK_N; at += THREADS) {
    const int row = at / BLOCK_N, column = at % BLOCK_N;
    if (column >= block_columns) continue;
    Acc total = shared.parts[0][row][column];
    UNROLL for (int part = 1; part < PARTS; ++part) total = add(total, shared.parts[part][row][column]);
    store_element(output, row, column, total);
  }
}
