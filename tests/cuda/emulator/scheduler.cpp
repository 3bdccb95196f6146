// Runs a grid one block at a time, with a fiber for each thread.
// A warp runs as far ahead of the others as it can, which is what exposes a missing barrier.
#include "scheduler.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>
#include <deque>
#include <string>

Dim threadIdx, blockIdx, blockDim, gridDim;

namespace machine {

int schedule;

namespace {

constexpr size_t STACK_BYTES = 128 << 10, SHARED_ROOM = 256 << 10, GUARD_BYTES = 1 << 20;

struct Fiber {
  jmp_buf resume;
  bool started, ended;
  const unsigned* word;  // it waits while this equals `value`
  unsigned value;
  const char* waits_at;
};

struct Meeting {
  unsigned arrived, generation;
  const char* what;
  void* brought[32];
};

Fiber fibers[MAX_THREADS];
Meeting warps[MAX_THREADS / 32], block;
std::deque<std::function<void()>> deferred;
jmp_buf scheduler;
sigjmp_buf abandon;
std::string failure;
void (*kernel)(void**);
void** arguments;
size_t shared_bytes;

unsigned char* guarded(size_t bytes) {
  auto* start = static_cast<unsigned char*>(
      mmap(nullptr, bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + GUARD_BYTES, bytes, PROT_READ | PROT_WRITE);
  return start + GUARD_BYTES;
}

unsigned char* const stacks = guarded((MAX_THREADS + 1) * STACK_BYTES);  // the last is for signals
unsigned char* const shared_end = guarded(SHARED_ROOM) + SHARED_ROOM;

void yield() {
  if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void run_thread_of_every_block() {
  for (;;) {
    kernel(arguments);
    end_thread();
    fibers[threadIdx.x].ended = true;
    yield();
  }
}

// ucontext only starts a fiber: its switch makes a system call, and longjmp does not.
void resume(unsigned thread) {
  threadIdx.x = thread;
  if (_setjmp(scheduler)) return;
  if (fibers[thread].started) _longjmp(fibers[thread].resume, 1);
  fibers[thread].started = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks + thread * STACK_BYTES, 0, STACK_BYTES};
  makecontext(&context, run_thread_of_every_block, 0);
  setcontext(&context);
}

unsigned nth(unsigned i, unsigned count) { return schedule & REVERSED ? count - 1 - i : i; }

bool run_warp(unsigned warp) {
  bool ran = false;
  for (unsigned i = 0; i < 32; ++i) {
    const unsigned thread = 32 * warp + nth(i, 32);
    Fiber& fiber = fibers[thread];
    if (thread >= blockDim.x || fiber.ended || (fiber.word && *fiber.word == fiber.value)) continue;
    fiber.word = nullptr;
    resume(thread);
    ran = true;
  }
  return ran;
}

void run_block() {
  std::memset(shared_memory(), POISON, shared_bytes);
  begin_block();
  for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread].ended = false;
  const unsigned count = (blockDim.x + 31) / 32;
  for (bool ran = true; ran;) {
    ran = false;
    for (unsigned i = 0; i < count; ++i)
      while (run_warp(nth(i, count))) ran = true;
    if (!ran && !deferred.empty()) {
      deferred.front()();
      deferred.pop_front();
      ran = true;
    }
  }
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x)
    if (!fibers[threadIdx.x].ended) fail(("deadlock at " + std::string(fibers[threadIdx.x].waits_at)).c_str());
}

void arrive(Meeting& meeting, unsigned expected, const char* what, const std::function<void(void* const*)>& once) {
  if (meeting.arrived && meeting.what != what) fail("the lanes of a warp are at different instructions");
  meeting.what = what;
  if (++meeting.arrived == expected) {
    once(meeting.brought);
    meeting.arrived = 0;
    ++meeting.generation;
    yield();  // or the last to come would always be the first to leave
  } else {
    wait_while(meeting.generation, meeting.generation, what);
  }
}

}  // namespace

void fail(const char* why) {
  failure = why + (" in thread " + std::to_string(threadIdx.x) + " of block " + std::to_string(blockIdx.x));
  siglongjmp(abandon, 1);
}

unsigned char* shared_memory() { return shared_end - (shared_bytes + 15) / 16 * 16; }
unsigned shared_address(const void* pointer) {
  return static_cast<const unsigned char*>(pointer) - shared_memory();
}

void check_shared(const void* pointer, int bytes, int alignment) {
  if (pointer < shared_memory() || shared_address(pointer) + size_t(bytes) > shared_bytes)
    fail("illegal access to shared memory");
  if (shared_address(pointer) % alignment) fail("misaligned access to shared memory");
}

void wait_while(const unsigned& word, unsigned value, const char* what) {
  if (word != value) return;
  Fiber& fiber = fibers[threadIdx.x];
  fiber.word = &word, fiber.value = value, fiber.waits_at = what;
  yield();
}

void meet(const char* what, void* brought, const std::function<void(void* const*)>& once) {
  Meeting& warp = warps[threadIdx.x / 32];
  warp.brought[threadIdx.x % 32] = brought;
  arrive(warp, 32, what, once);
}

void sync_block() { arrive(block, blockDim.x, "__syncthreads", [](void* const*) {}); }
void defer(std::function<void()> work) { deferred.push_back(std::move(work)); }

// Kernels are compiled with -fsanitize=alignment, whose checks call this.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { fail("misaligned access"); }

// Returns what went wrong, or null.
extern "C" const char* emulate(void (*entry)(void**), void** pointers, unsigned blocks, unsigned threads,
                               unsigned bytes, int order) {
  kernel = entry, arguments = pointers;
  gridDim.x = blocks, blockDim.x = threads, shared_bytes = bytes, schedule = order;
  for (unsigned thread = 0; thread < threads; ++thread) fibers[thread] = {}, warps[thread / 32] = {};
  block = {};
  deferred.clear();
  failure.clear();

  stack_t signal_stack{stacks + MAX_THREADS * STACK_BYTES, 0, STACK_BYTES}, old_stack;
  struct sigaction on_fault = {}, old_action;
  on_fault.sa_handler = [](int) { fail("illegal access"); };
  on_fault.sa_flags = SA_ONSTACK;
  sigaltstack(&signal_stack, &old_stack);
  sigaction(SIGSEGV, &on_fault, &old_action);
  if (!sigsetjmp(abandon, 1))
    for (unsigned i = 0; i < blocks; ++i) blockIdx.x = nth(i, blocks), run_block();
  sigaction(SIGSEGV, &old_action, nullptr);
  sigaltstack(&old_stack, nullptr);
  return failure.empty() ? nullptr : failure.c_str();
}

}  // namespace machine
