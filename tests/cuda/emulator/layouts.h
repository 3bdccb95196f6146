// Which lane holds which element, as the PTX manual describes. cute_check.cpp compares each with CuTe's.
#pragma once

namespace layouts {

struct At { int row, column; };

// mma.sync, with `per` elements to a register. A is 16 × 8·per; B is 8 × 8·per, with K along its columns.
constexpr At mma_a(int lane, int reg, int i, int per) {
  return {lane / 4 + reg % 2 * 8, (lane % 4 + reg / 2 * 4) * per + i};
}
constexpr At mma_b(int lane, int reg, int i, int per) { return {lane / 4, (lane % 4 + reg * 4) * per + i}; }

// A warp's sums, 16 rows by any multiple of 8 columns, for mma.sync and wgmma alike.
constexpr At sums(int lane, int reg) {
  return {lane / 4 + reg / 2 % 2 * 8, reg / 4 * 8 + lane % 4 * 2 + reg % 2};
}

// ldmatrix: half `i` of register `reg` comes from the row that lane `At::row` points at.
constexpr At ldmatrix(int lane, int reg, int i, bool transpose) {
  const int major = lane / 4, minor = lane % 4 * 2 + i;
  return transpose ? At{8 * reg + minor, major} : At{8 * reg + major, minor};
}

constexpr unsigned swizzle_128(unsigned address) { return address ^ (address >> 7 & 7) << 4; }

// Where wgmma finds a 16-bit element of the tile that a descriptor with the 128-byte swizzle describes.
constexpr unsigned wgmma_address(unsigned long long descriptor, bool k_major, int along, int k) {
  const unsigned start = (descriptor & 0x3fff) << 4;
  const unsigned leading = (descriptor >> 16 & 0x3fff) << 4, stride = (descriptor >> 32 & 0x3fff) << 4;
  return swizzle_128(start + (k_major ? along / 8 * stride + along % 8 * 128 + k * 2
                                      : along / 64 * leading + along % 64 * 2 + k / 8 * stride + k % 8 * 128));
}

}  // namespace layouts
