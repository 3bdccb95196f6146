// Compares the emulator's layouts, and the kernels' descriptors, with those of NVIDIA's CuTe.
// The emulator and the kernels have one author, so they could otherwise share a misreading of the manual.
#include <cstdio>
#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm90_gmma.hpp>

#include "layouts.h"

namespace kernel {
#define GEMMTUNE_EMULATED
#define __CUDA_ARCH__ 900
#undef __device__
#define __device__
#undef __forceinline__
#define __forceinline__ inline
#include "ptx_hopper.cuh"
}  // namespace kernel

using namespace cute;

int compared, different;

void expect(const char* what, long long ours, long long theirs) {
  ++compared;
  if (ours != theirs && ++different < 10) printf("%s: %lld, but CuTe has %lld\n", what, ours, theirs);
}

// CuTe maps a thread and a value to a column-major index.
template <class Instruction> void check_mma(int per) {
  using Traits = MMA_Traits<Instruction>;
  for (int lane = 0; lane < 32; ++lane)
    for (int reg = 0; reg < 4; ++reg) {
      const auto c = layouts::sums(lane, reg);
      expect("mma C", c.row + 16 * c.column, typename Traits::CLayout{}(lane, reg));
      for (int i = 0; i < per; ++i) {
        const auto a = layouts::mma_a(lane, reg, i, per), b = layouts::mma_b(lane, reg, i, per);
        expect("mma A", a.row + 16 * a.column, typename Traits::ALayout{}(lane, reg * per + i));
        if (reg < 2) expect("mma B", b.row + 8 * b.column, typename Traits::BLayout{}(lane, reg * per + i));
      }
    }
}

// Here it maps them to a bit.
template <class Instruction> void check_ldmatrix(bool transpose) {
  using Traits = Copy_Traits<Instruction>;
  for (int lane = 0; lane < 32; ++lane)
    for (int half = 0; half < 8; ++half) {
      const auto at = layouts::ldmatrix(lane, half / 2, half % 2, transpose);
      expect("ldmatrix", typename Traits::SrcLayout{}(at.row, 16 * at.column),
             typename Traits::DstLayout{}(lane, 16 * half));
    }
}

void check_wgmma_sums() {
  for (int thread = 0; thread < 128; ++thread)
    for (int reg = 0; reg < 128; ++reg) {
      const auto at = layouts::sums(thread % 32, reg);
      expect("wgmma C", thread / 32 * 16 + at.row + 64 * at.column, GMMA::CLayout_64xN<256>{}(thread, reg));
    }
}

// Four boxes of 64×64, as hopper.cu lays them out and the emulator's copy engine fills them.
template <GMMA::Major MAJOR, class Layout> void check_descriptor(Layout layout) {
  constexpr bool K_MAJOR = MAJOR == GMMA::Major::K;
  alignas(1024) static half_t memory[256 * 64];
  const auto tile = make_tensor(make_smem_ptr(memory), layout);
  const auto theirs = GMMA::make_gmma_desc<MAJOR>(local_tile(tile, Shape<_256, _16>{}, make_coord(0, 0)));
  expect("descriptor", kernel::describe_tile(0, K_MAJOR ? 16 : 8192, 1024), theirs.desc_);
  for (int along = 0; along < 256; ++along)
    for (int k = 0; k < 64; ++k) {
      const long long address = 2 * (&tile(along, k) - memory);
      const unsigned in_box = K_MAJOR ? along % 64 * 128 + k * 2 : k * 128 + along % 64 * 2;
      expect("box", layouts::swizzle_128(along / 64 * 8192 + in_box), address);
      const auto advanced = theirs.desc_ + (k / 16 * (K_MAJOR ? 32 : 2048) >> 4);
      expect("wgmma operand", layouts::wgmma_address(advanced, K_MAJOR, along, k % 16), address);
    }
}

int main() {
  check_mma<SM80_16x8x16_F32F16F16F32_TN>(2);
  check_mma<SM80_16x8x16_F32BF16BF16F32_TN>(2);
  check_mma<SM80_16x8x8_F32TF32TF32F32_TN>(1);
  check_mma<SM80_16x8x32_S32S8S8S32_TN>(4);
  check_mma<SM80_16x8x32_S32U8S8S32_TN>(4);
  check_ldmatrix<SM75_U32x4_LDSM_N>(false);
  check_ldmatrix<SM75_U16x8_LDSM_T>(true);
  check_wgmma_sums();
  check_descriptor<GMMA::Major::K>(tile_to_shape(GMMA::Layout_K_SW128_Atom<half_t>{}, Shape<_256, _64>{}));
  check_descriptor<GMMA::Major::MN>(
      tile_to_shape(GMMA::Layout_MN_SW128_Atom<half_t>{}, Shape<_256, _64>{}, Step<_2, _1>{}));
  printf("\n%d of %d differ\n", different, compared);
}
