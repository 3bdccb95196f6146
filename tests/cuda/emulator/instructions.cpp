// What each instruction does. An asynchronous one takes effect at once, or as late as is legal.
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "layouts.h"
#include "scheduler.h"

namespace machine {
namespace {

template <class To, class From> To bits(From from) { return __builtin_bit_cast(To, from); }

// Work that has been issued, in committed groups.
struct InFlight {
  std::deque<std::pair<int, std::function<void()>>> work;
  int groups = 0;

  void issue(Schedule lateness, std::function<void()> one) {
    if (schedule & lateness) work.emplace_back(groups, std::move(one));
    else one();
  }
  void wait(int pending) {
    for (; !work.empty() && work.front().first < groups - pending; work.pop_front()) work.front().second();
  }
};

struct Barrier {
  int arrivals, missing, bytes;
  unsigned parity;

  void settle() {
    if (missing == 0 && bytes == 0) missing = arrivals, parity ^= 1;
  }
};

InFlight copies[MAX_THREADS], bulk_stores[MAX_THREADS], products[MAX_THREADS / 32];
std::map<const void*, Barrier> barriers;

Barrier& barrier_at(const void* address) {
  if (!barriers.count(address)) fail("a barrier is used before it is initialised");
  return barriers[address];
}

void check_global(const void* pointer, int alignment) {
  if (reinterpret_cast<uintptr_t>(pointer) % alignment) fail("misaligned access to global memory");
}

int elements_in_a_word(Type type) {
  return type == Type::tf32 ? 1 : type == Type::f16 || type == Type::bf16 ? 2 : 4;
}

float element(Type type, unsigned word, int i) {
  switch (type) {
    case Type::f16: return half_to_float(word >> 16 * i);
    case Type::bf16: return bits<float>(word >> 16 * i << 16);
    case Type::tf32: return bits<float>(word & ~0x1fffu);
    case Type::i8: return int8_t(word >> 8 * i);
    default: return uint8_t(word >> 8 * i);
  }
}

}  // namespace

void begin_block() {
  barriers.clear();
  for (unsigned thread = 0; thread < blockDim.x; ++thread)
    for (InFlight* each : {&copies[thread], &bulk_stores[thread], &products[thread / 32]}) each->work.clear();
}

void end_thread() {
  if (!bulk_stores[threadIdx.x].work.empty()) fail("a block ends while a bulk store reads its shared memory");
}

float half_to_float(unsigned short half) {
  static const std::vector<float> table = [] {
    std::vector<float> all(1 << 16);
    for (size_t i = 0; i < all.size(); ++i) all[i] = bits<_Float16>(uint16_t(i));
    return all;
  }();
  return table[half];
}

unsigned short round_to(Type half, float x) {
  if (half == Type::f16) return bits<uint16_t>(_Float16(x));
  if (x != x) return 0x7fff;
  const unsigned high = bits<unsigned>(x) >> 16, low = bits<unsigned>(x) & 0xffff;
  return high + (low > 0x8000 || (low == 0x8000 && high % 2));
}

unsigned shuffle(unsigned value, int from_lane) {
  struct Lane { unsigned value; int from; unsigned result; } mine{value, from_lane, 0};
  meet("a shuffle", &mine, [](void* const* lanes) {
    for (int lane = 0; lane < 32; ++lane) {
      Lane* to = static_cast<Lane*>(lanes[lane]);
      to->result = static_cast<Lane*>(lanes[to->from])->value;
    }
  });
  return mine.result;
}

void copy_async(void* to, const void* from, int bytes, int valid) {
  check_shared(to, bytes, bytes);
  check_global(from, bytes);
  if (valid < 0 || valid > bytes) fail("cp.async is given a bad source size");
  std::memset(to, POISON, bytes);
  copies[threadIdx.x].issue(LATE_COPIES, [=] {
    std::memset(to, 0, bytes);
    if (valid) std::memcpy(to, from, valid);
  });
}

void commit_copies() { ++copies[threadIdx.x].groups; }
void wait_copies(int pending) { copies[threadIdx.x].wait(pending); }

void load_matrices(unsigned* to, const void* row, bool transpose) {
  check_shared(row, 16, 16);
  struct Lane { unsigned* to; const uint16_t* row; } mine{to, static_cast<const uint16_t*>(row)};
  meet("ldmatrix", &mine, [=](void* const* lanes) {
    for (int lane = 0; lane < 32; ++lane)
      for (int reg = 0; reg < 4; ++reg) {
        const auto half = [&](int i) -> unsigned {
          const auto at = layouts::ldmatrix(lane, reg, i, transpose);
          return static_cast<Lane*>(lanes[at.row])->row[at.column];
        };
        static_cast<Lane*>(lanes[lane])->to[reg] = half(0) | half(1) << 16;
      }
  });
}

void mma(Type left, void* sum, const unsigned* a, unsigned b0, unsigned b1) {
  struct Lane { void* sum; const unsigned* a; unsigned b[2]; } mine{sum, a, {b0, b1}};
  meet("mma.sync", &mine, [=](void* const* lanes) {
    const int per = elements_in_a_word(left);
    float x[16][32], y[8][32];
    for (int lane = 0; lane < 32; ++lane)
      for (int reg = 0; reg < 4; ++reg)
        for (int i = 0; i < per; ++i) {
          const Lane& from = *static_cast<Lane*>(lanes[lane]);
          const auto in_a = layouts::mma_a(lane, reg, i, per), in_b = layouts::mma_b(lane, reg, i, per);
          x[in_a.row][in_a.column] = element(left, from.a[reg], i);
          if (reg < 2) y[in_b.row][in_b.column] = element(left == Type::u8 ? Type::i8 : left, from.b[reg], i);
        }
    for (int lane = 0; lane < 32; ++lane)
      for (int reg = 0; reg < 4; ++reg) {
        const auto at = layouts::sums(lane, reg);
        float product = 0;  // 32 products of bytes are exact in it
        for (int k = 0; k < 8 * per; ++k) product += x[at.row][k] * y[at.column][k];
        void* to = static_cast<Lane*>(lanes[lane])->sum;
        if (per == 4) static_cast<unsigned*>(to)[reg] += int(product);
        else static_cast<float*>(to)[reg] += product;
      }
  });
}

void barrier_init(const void* barrier, int arrivals) {
  check_shared(barrier, 8, 8);
  barriers[barrier] = {arrivals, arrivals, 0, 0};
}

void barrier_arrive(const void* address, int expected_bytes) {
  Barrier& barrier = barrier_at(address);
  barrier.bytes += expected_bytes;
  if (--barrier.missing < 0) fail("a barrier has more arrivals than it was made for");
  barrier.settle();
}

void barrier_wait(const void* barrier, unsigned parity) {
  wait_while(barrier_at(barrier).parity, parity, "an mbarrier");
}

void load_box(void* to, const Map& map, const int* corner, const void* address) {
  const int bytes = 2 * map.box[0] * map.box[1];
  check_shared(to, bytes, 1024);
  std::memset(to, POISON, bytes);
  const auto copy = [=, at = std::vector<long long>(corner, corner + 5), &barrier = barrier_at(address)] {
    for (unsigned i = 0; i < map.box[0] * map.box[1]; ++i) {
      const long long index[5] = {at[0] + i % map.box[0], at[1] + i / map.box[0], at[2], at[3], at[4]};
      const char* from = map.base;
      bool inside = true;
      for (int axis = 0; axis < 5; ++axis) {
        inside &= uint64_t(index[axis]) < map.extents[axis];
        from += index[axis] * (axis ? map.strides_bytes[axis - 1] : 2);
      }
      std::memcpy(shared_memory() + layouts::swizzle_128(shared_address(to) + 2 * i), inside ? from : "\0", 2);
    }
    barrier.bytes -= bytes;
    barrier.settle();
  };
  if (schedule & LATE_COPIES) defer(copy);
  else copy();
}

void store_bulk(void* to, const void* from, int bytes) {
  check_shared(from, bytes, 16);
  check_global(to, 16);
  if (bytes <= 0 || bytes % 16) fail("a bulk copy must be of whole chunks");
  bulk_stores[threadIdx.x].issue(LATE_COPIES, [=] { std::memcpy(to, from, bytes); });
  ++bulk_stores[threadIdx.x].groups;
}

void wait_bulk_stores() { bulk_stores[threadIdx.x].wait(0); }

// Each warp of the group computes its own 16 rows.
void wgmma(Type half, bool a_k_major, bool b_k_major, float* sum, int count, unsigned long long a,
           unsigned long long b, bool add) {
  if (a >> 62 != 1 || b >> 62 != 1) fail("only the 128-byte swizzle is emulated");
  const int warp = threadIdx.x / 32;
  meet("wgmma", sum, [=](void* const* lanes) {
    products[warp].issue(LATE_PRODUCTS, [=, sums = std::vector<void*>(lanes, lanes + 32)] {
      const auto read = [&](unsigned long long descriptor, bool k_major, int along, int k) {
        const void* from = shared_memory() + layouts::wgmma_address(descriptor, k_major, along, k);
        return element(half, *static_cast<const uint16_t*>(from), 0);
      };
      float x[16][16], y[256][16];
      for (int k = 0; k < 16; ++k) {
        for (int row = 0; row < 16; ++row) x[row][k] = read(a, a_k_major, warp % 4 * 16 + row, k);
        for (int column = 0; column < 2 * count; ++column) y[column][k] = read(b, b_k_major, column, k);
      }
      for (int lane = 0; lane < 32; ++lane)
        for (int reg = 0; reg < count; ++reg) {
          const auto at = layouts::sums(lane, reg);
          float& total = static_cast<float*>(sums[lane])[reg];
          if (!add) total = 0;
          for (int k = 0; k < 16; ++k) total += x[at.row][k] * y[at.column][k];
        }
    });
  });
}

void commit_products() {
  meet("wgmma.commit_group", nullptr, [](void* const*) { ++products[threadIdx.x / 32].groups; });
}

void wait_products(int pending) {
  meet("wgmma.wait_group", nullptr, [=](void* const*) { products[threadIdx.x / 32].wait(pending); });
}

}  // namespace machine
