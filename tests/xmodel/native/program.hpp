// The instructions of the stand-in DPU, which models.py writes, and their integer arithmetic.
#pragma once
#include <algorithm>
#include <cstdint>

constexpr int32_t kMagic = 0x54534554;
constexpr int32_t kOutputRegister = 3;
enum Opcode : int32_t { kEnd, kConvolve, kPool };

struct Place {
  int32_t reg, address;
  int8_t* in(const uint64_t* bases) const { return reinterpret_cast<int8_t*>(bases[reg]) + address; }
};

struct Image {
  int32_t height, width, channels;
  int size() const { return height * width * channels; }
  int at(int y, int x) const { return (y * width + x) * channels; }
};

struct Instruction {
  Opcode opcode;
  Place input, output, weights, bias;
  Image from, to;
  int32_t kernel_height, kernel_width, pad;
  int32_t bias_shift, output_shift;  // from the accumulator's unit
  int32_t relu;

  int8_t convolved(const uint64_t* bases, int y, int x, int filter) const {
    const int8_t* taps = weights.in(bases) + filter * kernel_height * kernel_width * from.channels;
    int64_t sum = 0;
    for (int row = y - pad; row < y - pad + kernel_height; ++row)
      for (int column = x - pad; column < x - pad + kernel_width; ++column, taps += from.channels)
        if (row >= 0 && row < from.height && column >= 0 && column < from.width)
          for (int c = 0; c < from.channels; ++c)
            sum += input.in(bases)[from.at(row, column) + c] * taps[c];
    constexpr int kGuard = 16;  // bits, for a bias that is finer than the accumulator
    sum = sum * (1LL << kGuard) + bias.in(bases)[filter] * (1LL << (kGuard + bias_shift));
    const int shift = kGuard + output_shift;
    return std::clamp<int64_t>((sum + (1LL << (shift - 1))) >> shift, relu ? 0 : -128, 127);
  }

  int8_t pooled(const uint64_t* bases, int y, int x, int channel) const {
    int8_t most = -128;
    for (int row = y * kernel_height; row < (y + 1) * kernel_height; ++row)
      for (int column = x * kernel_width; column < (x + 1) * kernel_width; ++column)
        most = std::max(most, input.in(bases)[from.at(row, column) + channel]);
    return most;
  }

  void execute(const uint64_t* bases) const {
    int8_t* result = output.in(bases);
    for (int y = 0; y < to.height; ++y)
      for (int x = 0; x < to.width; ++x)
        for (int c = 0; c < to.channels; ++c)
          *result++ = opcode == kPool ? pooled(bases, y, x, c) : convolved(bases, y, x, c);
  }
};
