// What the emulator offers a kernel. It includes nothing, so that kernels compile quickly.
#pragma once

struct Dim { unsigned x; };
extern Dim threadIdx, blockIdx, blockDim, gridDim;

namespace machine {

enum class Type { f16, bf16, tf32, i8, u8 };

// What the fake driver puts in a tensor map.
struct Map {
  const char* base;
  unsigned long long extents[5], strides_bytes[4];
  unsigned box[5];
};

[[noreturn]] void fail(const char* why);

unsigned char* shared_memory();
unsigned shared_address(const void* pointer);
void sync_block();
unsigned shuffle(unsigned value, int from_lane);

float half_to_float(unsigned short bits);
unsigned short round_to(Type half, float x);

void copy_async(void* to, const void* from, int bytes, int valid);
void commit_copies();
void wait_copies(int pending);

void load_matrices(unsigned* to, const void* row, bool transpose);
void mma(Type left, void* sum, const unsigned* a, unsigned b0, unsigned b1);

void barrier_init(const void* barrier, int arrivals);
void barrier_arrive(const void* barrier, int expected_bytes);
void barrier_wait(const void* barrier, unsigned parity);
void load_box(void* to, const Map& map, const int* corner, const void* barrier);
void store_bulk(void* to, const void* from, int bytes);
void wait_bulk_stores();

void wgmma(Type half, bool a_k_major, bool b_k_major, float* sum, int count, unsigned long long a,
           unsigned long long b, bool add);
void commit_products();
void wait_products(int pending);

}  // namespace machine
