// Tiny matrices, many to a block. A thread computes THREAD_M rows of one product, wholly in registers.
// An operand whose matrices lie end to end can be staged: the block moves it as one run of whole chunks.
#include "epilogue.cuh"

constexpr int TEAM = ceil_div(int(MAX_M), THREAD_M);  // threads to a matrix
constexpr int A_AREA = MAX_M * MAX_K, B_AREA = MAX_K * MAX_N, C_AREA = MAX_M * MAX_N;
constexpr int A_BYTES = STAGE_A * MATRICES * A_AREA * sizeof(A), B_BYTES = STAGE_B * MATRICES * B_AREA * sizeof(B);
static_assert(SHARED_BYTES == A_BYTES + B_BYTES + STAGE_C * MATRICES * C_AREA * sizeof(C));
static_assert(THREADS == MATRICES * TEAM && MATRICES % CHUNK == 0);

DEVICE void stage_in(u8* to, const void* from, int bytes) {
  _Pragma("unroll 1") for (int at = threadIdx.x * CHUNK; at < bytes; at += THREADS * CHUNK)
    copy_async<CHUNK>(to + at, static_cast<const u8*>(from) + at, least(bytes - at, int(CHUNK)));
}

DEVICE void stage_out(C* to, const C* from, int count) {
  constexpr int WIDTH = CHUNK / sizeof(C);
  const int whole = count - count % WIDTH;
  _Pragma("unroll 1") for (int at = threadIdx.x * WIDTH; at < whole; at += THREADS * WIDTH)
    store_global(to + at, load<Chunk>(from + at));
  if (whole + threadIdx.x < count) to[whole + threadIdx.x] = from[whole + threadIdx.x];
}

// Reads a stored block as wide as alignment allows, as keep(row, column, value). Past its edges are zeros.
template <int ROWS, int COLUMNS, int ALIGN, class T, class Keep>
DEVICE void read(const T* from, i64 ld, int rows, int columns, Keep keep) {
  constexpr int WIDTH = power_in(COLUMNS, ALIGN / sizeof(T));
  UNROLL for (int row = 0; row < ROWS; ++row)
    UNROLL for (int column = 0; column < COLUMNS; column += WIDTH) {
      Pack<T, WIDTH> pack = {};
      if (row < rows && column < columns) pack = load<Pack<T, WIDTH>>(from + row * ld + column);
      UNROLL for (int i = 0; i < WIDTH; ++i) keep(row, column + i, widen(pack.at[i]));
    }
}

DEVICE void multiply(const Call& call, const Place& place, int top, C* to) {
  const int rows = inside<M, THREAD_M>(call.m() - top), n = call.n(), k = call.k();
  Acc a[THREAD_M][MAX_K], sum[THREAD_M][MAX_N] = {};
  if constexpr (A_K_MAJOR) {
    const auto keep = [&](int i, int d, Acc x) { a[i][d] = x; };
    read<THREAD_M, MAX_K, A_ALIGN>(place.a + top * call.lda(), call.lda(), rows, k, keep);
  } else {
    constexpr int ALIGN = M % THREAD_M == 0 ? A_ALIGN : sizeof(A);  // or a pack could cross the last row
    read<MAX_K, THREAD_M, ALIGN>(place.a + top, call.lda(), k, rows, [&](int d, int i, Acc x) { a[i][d] = x; });
  }

  const auto use = [&](int d, int j, Acc b) {
    UNROLL for (int i = 0; i < THREAD_M; ++i) sum[i][j] = multiply_add(a[i][d], b, sum[i][j]);
  };
  if constexpr (B_K_MAJOR)
    read<MAX_N, MAX_K, B_ALIGN>(place.b, call.ldb(), n, k, [&](int j, int d, Acc b) { use(d, j, b); });
  else
    read<MAX_K, MAX_N, B_ALIGN>(place.b, call.ldb(), k, n, use);

  constexpr int WIDTH = power_in(MAX_N, OUT_ALIGN / sizeof(C));
  const Result result(call, place, top, 0);
  UNROLL for (int i = 0; i < THREAD_M; ++i)
    UNROLL for (int j = 0; j < MAX_N; j += WIDTH) {
      if (i >= rows || j >= n) continue;
      Wide values[WIDTH];
      UNROLL for (int w = 0; w < WIDTH; ++w) values[w] = result.value(sum[i][j + w], i, j + w);
      C* row = to + (top + i) * call.ldc();
      if constexpr (STAGE_C) store(row + j, narrow<C>(values));
      else store_global(row + j, narrow<C>(values));
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) gemm(const Call call) {
  const i64 first = i64(blockIdx.x) * MATRICES;
  const int count = least<i64>(call.batch - first, MATRICES);
  const int matrix = threadIdx.x / TEAM, top = threadIdx.x % TEAM * THREAD_M;
  u8 *a = shared_memory(), *b = a + A_BYTES;
  C* c = reinterpret_cast<C*>(b + B_BYTES);

  if constexpr (STAGE_A) stage_in(a, call.a + first * A_AREA, count * A_AREA * sizeof(A));
  if constexpr (STAGE_B) stage_in(b, call.b + first * B_AREA, count * B_AREA * sizeof(B));
  if constexpr (STAGE_A || STAGE_B) {
    commit_copies();
    wait_copies<0>();
    __syncthreads();
  }

  if (matrix < count && top < call.m()) {
    Place place = call.locate(u32(first + matrix));
    if constexpr (STAGE_A) place.a = reinterpret_cast<const A*>(a) + matrix * A_AREA;
    if constexpr (STAGE_B) place.b = reinterpret_cast<const B*>(b) + matrix * B_AREA;
    multiply(call, place, top, STAGE_C ? c + matrix * C_AREA : place.c);
  }

  if constexpr (STAGE_C) {
    __syncthreads();
    stage_out(call.c + first * C_AREA, c, count * C_AREA);
  }
}
