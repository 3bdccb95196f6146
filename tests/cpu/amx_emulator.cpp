// Runs AMX machine code on a processor without AMX: each illegal instruction is decoded and carried out in
// a signal handler, as Intel's manual describes it. Whatever would fault on the hardware aborts.
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ucontext.h>

namespace {

struct Config {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};
thread_local Config config;
thread_local uint8_t tiles[8][16][64];
struct sigaction previous;
long instructions;

void require(bool holds, const char *what) {
  if (!holds) fprintf(stderr, "AMX would fault: %s\n", what), abort();
}

int usable(int tile) {
  require(config.palette == 1 && tile < 8 && config.rows[tile], "the tile is not configured");
  return tile;
}

void configure(const void *source) {
  memcpy(&config, source, sizeof config);
  require(config.palette == 1 && !config.start_row, "palette");
  for (uint8_t byte : config.reserved) require(!byte, "reserved bytes");
  for (int t = 0; t < 16; t++)
    require(config.row_bytes[t] <= (t < 8 ? 64 : 0) && config.rows[t] <= (t < 8 ? 16 : 0), "tile size");
  memset(tiles, 0, sizeof tiles);
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.f, x) : x; }

float bfloat(const uint8_t *bytes) {
  uint32_t bits = uint32_t(bytes[0]) << 16 | uint32_t(bytes[1]) << 24;
  float value;
  memcpy(&value, &bits, 4);
  return flushed(value);
}

void multiply(int c, int a, int b, bool floats, bool a_signed, bool b_signed) {
  require(c != a && c != b && a != b, "a tile is used twice");
  require(config.rows[c] == config.rows[a] && config.row_bytes[c] == config.row_bytes[b] &&
              config.row_bytes[a] == 4 * config.rows[b], "the shapes disagree");
  for (int m = 0; m < config.rows[c]; m++)
    for (int n = 0; n < config.row_bytes[c]; n += 4) {
      float halves[2] = {}, real;
      uint32_t whole;
      memcpy(&real, &tiles[c][m][n], 4), memcpy(&whole, &tiles[c][m][n], 4);
      for (int k = 0; k < config.rows[b]; k++) {
        const uint8_t *x = &tiles[a][m][4 * k], *y = &tiles[b][k][n];
        for (int i = 0; i < 2 && floats; i++)
          halves[i] = flushed(std::fma(bfloat(x + 2 * i), bfloat(y + 2 * i), halves[i]));
        for (int i = 0; i < 4 && !floats; i++)
          whole += (a_signed ? int8_t(x[i]) : x[i]) * (b_signed ? int8_t(y[i]) : y[i]);
      }
      real = flushed(flushed(real) + flushed(halves[0] + halves[1]));
      memcpy(&tiles[c][m][n], floats ? (void *)&real : &whole, 4);
    }
}

void on_illegal_instruction(int, siginfo_t *, void *context) {
  static const int order[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                              REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
  greg_t *registers = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
  const uint8_t *code = reinterpret_cast<uint8_t *>(registers[REG_RIP]);
  require(code[0] == 0xC4 && (code[1] & 31) == 2, "not an AMX instruction");
  enum { NONE, P66, PF3, PF2 };
  int high_index = code[1] & 0x40 ? 0 : 8, high_base = code[1] & 0x20 ? 0 : 8;
  int third = ~code[2] >> 3 & 15, prefix = code[2] & 3, opcode = code[3];
  int mod = code[4] >> 6, reg = code[4] >> 3 & 7, rm = code[4] & 7, length = 5;

  greg_t address = 0, stride = 0;
  if (mod != 3) {
    int base = rm;
    if (rm == 4) {
      int sib = code[length++], index = (sib >> 3 & 7) + high_index;
      base = sib & 7;
      if (index != 4) stride = registers[order[index]] * (1 << (sib >> 6));
    }
    require(mod || base != 5, "an addressing mode that is not emulated");
    int32_t displacement = mod == 1 ? int8_t(code[length]) : 0;
    if (mod == 2) memcpy(&displacement, code + length, 4);
    length += mod == 2 ? 4 : mod;
    address = registers[order[base + high_base]] + displacement;
  }

  if (opcode == 0x49 && prefix == NONE && mod != 3) {
    configure(reinterpret_cast<void *>(address + stride));
  } else if (opcode == 0x49 && prefix == NONE) {
    config = {};
  } else if (opcode == 0x49 && prefix == PF2) {
    memset(tiles[usable(reg)], 0, sizeof tiles[0]);
  } else if (opcode == 0x4B) {
    for (int row = 0; row < config.rows[usable(reg)]; row++) {
      void *memory = reinterpret_cast<void *>(address + row * stride), *held = tiles[reg][row];
      memcpy(prefix == PF3 ? memory : held, prefix == PF3 ? held : memory, config.row_bytes[reg]);
    }
  } else {
    require(opcode == 0x5E || (opcode == 0x5C && prefix == PF3), "an instruction past AMX-BF16 and AMX-INT8");
    multiply(usable(reg), usable(rm), usable(third), opcode == 0x5C, prefix >= PF3, prefix & 1);
  }
  __atomic_add_fetch(&instructions, 1, __ATOMIC_RELAXED);
  registers[REG_RIP] += length;
}

}  // namespace

extern "C" void start_emulating() {
  struct sigaction action = {};
  action.sa_sigaction = on_illegal_instruction, action.sa_flags = SA_SIGINFO;
  sigaction(SIGILL, &action, &previous);
}

extern "C" long stop_emulating() {
  sigaction(SIGILL, &previous, nullptr);
  return instructions;
}
