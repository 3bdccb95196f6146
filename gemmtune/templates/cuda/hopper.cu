// Hopper: one warp feeds a ring of stages by TMA, while warpgroups multiply from it by wgmma.
// Blocks are persistent, so the next tile's operands arrive while this one's results are stored.
#include "ptx_hopper.cuh"
#include "staging.cuh"

// A stage is a row of square boxes, first A's and then B's. A box's rows are as long as the swizzle.
constexpr int BOX = 64, ROW_BYTES = BOX * sizeof(A), BOX_BYTES = BOX * ROW_BYTES;
constexpr int A_BOXES = BLOCK_M / BOX, B_BOXES = BLOCK_N / BOX, STAGE_BYTES = (A_BOXES + B_BOXES) * BOX_BYTES;
constexpr int CONSUMER_WARPS = 4 * WARPGROUPS, BANDS = A_BOXES / WARPGROUPS;
static_assert(BLOCK_K == BOX && ROW_BYTES == 128 && THREADS == 32 * (CONSUMER_WARPS + 1));

using WarpStaging = Staging<16, STORE_N>;

struct Shared {
  u8 stages[STAGES][STAGE_BYTES];
  u8 staging[CONSUMER_WARPS][WarpStaging::BYTES];
  u64 full[STAGES], empty[STAGES];
};
static_assert(sizeof(Shared) == SHARED_BYTES);

// A position in the ring. The parity tells one lap's barrier phase from the next.
struct Cursor {
  u32 stage = 0, parity = 0;
  DEVICE void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

template <bool K_MAJOR, int BOXES>
DEVICE void load_boxes(u8* to, const TensorMap* map, int first, int k, const int (&level)[3], u64* full) {
  UNROLL for (int box = 0; box < BOXES; ++box) {
    const int along = first + box * BOX;
    const int corner[5] = {K_MAJOR ? k : along, K_MAJOR ? along : k, level[0], level[1], level[2]};
    load_box(to + box * BOX_BYTES, map, corner, full);
  }
}

DEVICE void produce(const Call& call, const TensorMap* a, const TensorMap* b, Shared& shared) {
  Cursor cursor;
  for (u32 number = blockIdx.x; number < Job::count(call); number += gridDim.x) {
    const Job job(call, number);
    const Place place = call.locate(job.matrix);
    int a_level[3], b_level[3];  // a map gives extent 1 to a level that its operand is broadcast along
    UNROLL for (int i = 0; i < 3; ++i) {
      a_level[i] = call.levels[i].a ? place.index[i] : 0;
      b_level[i] = call.levels[i].b ? place.index[i] : 0;
    }
    for (int k = 0; k < job.depth; k += BLOCK_K, cursor.advance()) {
      u8* stage = shared.stages[cursor.stage];
      u64* full = &shared.full[cursor.stage];
      barrier_wait(&shared.empty[cursor.stage], cursor.parity ^ 1);
      barrier_expect(full, STAGE_BYTES);
      load_boxes<A_K_MAJOR, A_BOXES>(stage, a, job.row, k, a_level, full);
      load_boxes<B_K_MAJOR, B_BOXES>(stage + A_BOXES * BOX_BYTES, b, job.column, k, b_level, full);
    }
  }
}

// Sixteen steps of K, from `k` on, of the boxes that start at `box`.
template <bool K_MAJOR> DEVICE u64 describe(const u8* stage, int box, int k) {
  const u32 address = shared_address(stage) + box * BOX_BYTES + k * (K_MAJOR ? sizeof(A) : ROW_BYTES);
  return describe_tile(address, K_MAJOR ? CHUNK : BOX_BYTES, 8 * ROW_BYTES);
}

// A warp stores its 16 rows of a band, STORE_N columns at a time, and waits for no other warp.
DEVICE void store_rows(const Call& call, const Job& job, int top, const float (&sum)[BLOCK_N / 2], u8* memory) {
  const u32 lane = threadIdx.x % 32;
  UNROLL for (int left = 0; left < BLOCK_N; left += STORE_N) {
    if (job.row + top >= call.m() || job.column + left >= call.n()) break;
    const WarpStaging staging(memory, call, job, top, left);
    if constexpr (BULK_STORE) wait_bulk_stores();
    __syncwarp();
    UNROLL for (int column = 0; column < STORE_N; column += 8) {
      const float* four = sum + (left + column) / 2;
      staging.put<2>(lane / 4, column + lane % 4 * 2, {four[0], four[1]});
      staging.put<2>(lane / 4 + 8, column + lane % 4 * 2, {four[2], four[3]});
    }
    if constexpr (BULK_STORE) fence_for_copy_engine();
    __syncwarp();
    if constexpr (!BULK_STORE) staging.flush<32>(lane);
    else if (lane < staging.rows)
      store_bulk(staging.destination(lane), staging.staged(lane), staging.columns * sizeof(C));
  }
}

DEVICE void consume(const Call& call, Shared& shared, u32 warp) {
  const int first_band = warp / 4 * BANDS;
  const auto release = [&](u32 stage) {
    if (threadIdx.x % 32 == 0) barrier_arrive(&shared.empty[stage]);
  };
  Cursor cursor;
  float sum[BANDS][BLOCK_N / 2] = {};
  for (u32 number = blockIdx.x; number < Job::count(call); number += gridDim.x) {
    // One step's products run while the next step's are issued, so a stage is released a step late.
    const int steps = ceil_div(call.k(), BLOCK_K);
    u32 previous = 0;
    _Pragma("unroll 1") for (int step = 0; step < steps; ++step, cursor.advance()) {
      const u8* stage = shared.stages[cursor.stage];
      barrier_wait(&shared.full[cursor.stage], cursor.parity);
      begin_products();
      UNROLL for (int k = 0; k < BLOCK_K; k += 16)
        UNROLL for (int band = 0; band < BANDS; ++band)
          wgmma<A, A_K_MAJOR, B_K_MAJOR>(sum[band], describe<A_K_MAJOR>(stage, first_band + band, k),
                                         describe<B_K_MAJOR>(stage, A_BOXES, k), step > 0 || k > 0);
      commit_products();
      wait_products<1>();
      if (step > 0) release(previous);
      previous = cursor.stage;
    }
    wait_products<0>();
    release(previous);

    const Job job(call, number);
    UNROLL for (int band = 0; band < BANDS; ++band) {
      pin(sum[band]);
      store_rows(call, job, (first_band + band) * BOX + warp % 4 * 16, sum[band], shared.staging[warp]);
    }
  }
  if constexpr (BULK_STORE) wait_bulk_stores();
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENTS)
gemm(const Call call, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      barrier_init(&shared.full[stage], 1);
      barrier_init(&shared.empty[stage], CONSUMER_WARPS);
    }
    fence_for_copy_engine();
  }
  __syncthreads();

  // The shuffle shows the compiler that a warp's lanes agree, so descriptors stay in uniform registers.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp < CONSUMER_WARPS) consume(call, shared, warp);
  else if (threadIdx.x % 32 == 0) produce(call, &a, &b, shared);
}
