// What a kernel is told: the constants that its template wrote, and the arguments of one call.
#pragma once
#include "types.cuh"
#include "constants.cuh"

// One batch axis, with each operand's stride along it in elements.
struct Level { i64 extent, a, b, c, bias; };

// Where one matrix of the batch lies.
struct Place {
  const A* a;
  const B* b;
  C* c;
  const Bias* bias;
  i64 index[3];  // along each level
};

// The host packs this in backends/cuda/call.py.
struct Call {
  const A* a;
  const B* b;
  C* c;
  const Bias* bias;
  void* scratch;
  double alpha, beta;
  i64 batch;
  struct { i64 m, n, k, lda, ldb, ldc; } given;
  Level levels[3];  // innermost first

  DEVICE i64 m() const { return M == RUNTIME ? given.m : M; }
  DEVICE i64 n() const { return N == RUNTIME ? given.n : N; }
  DEVICE i64 k() const { return K == RUNTIME ? given.k : K; }
  DEVICE i64 lda() const { return LDA == RUNTIME ? given.lda : LDA; }
  DEVICE i64 ldb() const { return LDB == RUNTIME ? given.ldb : LDB; }
  DEVICE i64 ldc() const { return LDC == RUNTIME ? given.ldc : LDC; }

  template <class Index> DEVICE Place locate(Index matrix) const {
    Place place{a, b, c, bias, {}};
    UNROLL for (int i = 0; i < 3; ++i) {
      const Level& level = levels[i];
      Index index = matrix;
      matrix = 0;
      if (i < 2 && index >= Index(level.extent)) {  // a batch of one level never divides
        matrix = index / Index(level.extent);
        index -= matrix * Index(level.extent);
      }
      place.a += i64(index) * level.a;
      place.b += i64(index) * level.b;
      place.c += i64(index) * level.c;
      place.bias += i64(index) * level.bias;
      place.index[i] = index;
    }
    return place;
  }
};

// How much of a tile lies inside an axis with `left` to go. A constant if tiles divide the axis' SIZE.
template <i64 SIZE, int TILE> DEVICE int inside(i64 left) {
  return SIZE != RUNTIME && SIZE % TILE == 0 ? TILE : int(least<i64>(left, TILE));
}
