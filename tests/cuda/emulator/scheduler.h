// What the instructions need of the scheduler.
#pragma once
#include <functional>

#include "machine.h"

namespace machine {

constexpr int MAX_THREADS = 1024, POISON = 0xff;  // NaN in every floating type

// The bits of `Schedule` in __init__.py.
enum Schedule { REVERSED = 1, LATE_COPIES = 2, LATE_PRODUCTS = 4 };
extern int schedule;

// Lets other threads run for as long as `word` equals `value`.
void wait_while(const unsigned& word, unsigned value, const char* what);

// Returns when all 32 lanes have come, after one of them has called `once` with what each brought.
void meet(const char* what, void* brought, const std::function<void(void* const*)>& once);

// Runs `work` when no thread can go on without it.
void defer(std::function<void()> work);

void check_shared(const void* pointer, int bytes, int alignment);

// Of instructions.cpp: forget the last block, and complain of what a thread leaves in flight.
void begin_block();
void end_thread();

}  // namespace machine
