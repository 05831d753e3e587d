// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Matrix products that read the weights where they lie, as [outputs, inputs].
//
// The lanes of a vector are rows of the activations, and each weight is
// broadcast to them. So only activations are packed, a product of few rows
// costs no more than reading its weights, and one product's result is already
// laid out as the next one's input.

// Rows are multiplied a group at a time. A packed group is
// [panels, steps, kPanelRows] lanes, where a step is one lane's channels.
constexpr int kGroupRows = 64;
constexpr int kPanelRows = kPanelVecs * kLanes;
// How many outputs are summed in registers at once.
constexpr int kStripOutputs = 6;
// So many steps of a group stay in the L2 cache while the weights pass by.
constexpr int kBlockSteps = 512;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

inline float to_float(float x) { return x; }
inline float to_float(BFloat16 x) {
  return std::bit_cast<float>(uint32_t{x.bits} << 16);
}

// One group's activations.
struct Packed {
  float* data;
  int64_t channels;

  static int64_t size(int64_t channels) {
    return channels / kLaneChannels * kGroupRows;
  }

  // The vector that starts at `row`, which is a multiple of kLanes.
  float* at(int64_t row, int64_t channel) const {
    const int64_t step =
        (row / kPanelRows * channels + channel) / kLaneChannels;
    return data + step * kPanelRows + row % kPanelRows;
  }

  // Fills that row and the kLanes - 1 after it. `read(i, channel)` returns
  // kLanes channels of the i-th of them.
  template <typename Read>
  void fill(int64_t row, Read read) const {
    for (int64_t c = 0; c < channels; c += kLanes * kLaneChannels) {
      Vec x[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        Vec parts[kLaneChannels];
#pragma GCC unroll 2
        for (int j = 0; j < kLaneChannels; ++j) {
          parts[j] = read(i, c + j * kLanes);
        }
        x[i] = join(parts);
      }
      transpose(x);
      float* out = at(row, c);
      const int64_t steps = (channels - c) / kLaneChannels;
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (i < steps) store(out + i * kPanelRows, x[i]);
      }
    }
  }
};

// A few outputs' weights, over one block of steps.
template <typename T>
struct Strip {
  const Operand* weight;
  int64_t stride, steps;
  const T* bias;  // Null after the first block
  const T* next;  // The weights to fetch from memory meanwhile
  int64_t next_stride;
};

template <int kOutputs, int kVecs, typename T>
void multiply_panel(const float* x, const Strip<T>& strip, float* out) {
  Vec sums[kOutputs][kVecs];
#pragma GCC unroll 6
  for (int n = 0; n < kOutputs; ++n) {
#pragma GCC unroll 4
    for (int v = 0; v < kVecs; ++v) {
      sums[n][v] = strip.bias ? splat(to_float(strip.bias[n]))
                              : load(out + n * kGroupRows + v * kLanes);
    }
  }
  constexpr int kLineSteps = 64 / (sizeof(T) * kLaneChannels);
  const Operand* weight = strip.weight;
  const int64_t stride = strip.stride, steps = strip.steps;
  for (int64_t done = 0; done < steps; done += kLineSteps) {
#pragma GCC unroll 6
    for (int n = 0; n < kOutputs; ++n) {
      const int64_t offset = n * strip.next_stride + done * kLaneChannels;
      __builtin_prefetch(strip.next + offset, 0, 2);
    }
    const float* end =
        x + std::min<int64_t>(kLineSteps, steps - done) * kPanelRows;
    do {
      Vec rows[kVecs];
#pragma GCC unroll 4
      for (int v = 0; v < kVecs; ++v) rows[v] = load(x + v * kLanes);
#pragma GCC unroll 6
      for (int n = 0; n < kOutputs; ++n) {
        float lane;
        std::memcpy(&lane, weight + n * stride, sizeof(lane));
#pragma GCC unroll 4
        for (int v = 0; v < kVecs; ++v) {
          sums[n][v] = multiply_add(rows[v], splat(lane), sums[n][v]);
        }
      }
      x += kPanelRows, weight += kLaneChannels;
    } while (x != end);
  }
#pragma GCC unroll 6
  for (int n = 0; n < kOutputs; ++n) {
#pragma GCC unroll 4
    for (int v = 0; v < kVecs; ++v) {
      store(out + n * kGroupRows + v * kLanes, sums[n][v]);
    }
  }
}

// Picks the instance of multiply_panel for a strip or panel that is not full.
template <int kOutputs = kStripOutputs, int kVecs = kPanelVecs, typename T>
inline void multiply_any_panel(int64_t outputs, int64_t vecs, const float* x,
                               const Strip<T>& strip, float* out) {
  if constexpr (kOutputs > 1) {
    if (outputs < kOutputs) {
      return multiply_any_panel<kOutputs - 1, kVecs>(outputs, vecs, x, strip,
                                                     out);
    }
  }
  if constexpr (kVecs > 1) {
    if (vecs < kVecs) {
      return multiply_any_panel<kOutputs, kVecs - 1>(outputs, vecs, x, strip,
                                                     out);
    }
  }
  multiply_panel<kOutputs, kVecs>(x, strip, out);
}

// Writes `count` outputs from `first` on to `out`, as [count, kGroupRows].
template <typename T>
void multiply(const Packed& x, int64_t rows, const Linear<T>& linear,
              int64_t first, int64_t count, float* out) {
  constexpr int kBlockChannels = kBlockSteps * kLaneChannels;
  const int64_t inputs = linear.inputs;
  for (int64_t c = 0; c < inputs; c += kBlockChannels) {
    const int64_t channels = std::min<int64_t>(kBlockChannels, inputs - c);
    for (int64_t n = 0; n < count; n += kStripOutputs) {
      const int64_t outputs = std::min<int64_t>(kStripOutputs, count - n);
      const T* weight = linear.weight + (first + n) * inputs + c;
      Strip<T> strip{.stride = inputs,
                     .steps = channels / kLaneChannels,
                     .bias = c ? nullptr : linear.bias + first + n,
                     .next = n + outputs < count
                                 ? weight + outputs * inputs
                                 : weight - n * inputs + channels,
                     .next_stride = inputs};
      alignas(64) float widened[kStripOutputs][kBlockSteps];
      if constexpr (std::is_same_v<T, Operand>) {
        strip.weight = weight;
      } else {
        for (int64_t i = 0; i < outputs; ++i) {
          for (int64_t k = 0; k < channels; k += kLanes) {
            store(widened[i] + k, load(weight + i * inputs + k, channels - k));
          }
        }
        strip.weight = widened[0], strip.stride = kBlockSteps;
      }
      for (int64_t row = 0; row < rows; row += kPanelRows) {
        multiply_any_panel(outputs, ceil_div(rows - row, kLanes), x.at(row, c),
                           strip, out + n * kGroupRows + row);
      }
    }
  }
}

// Calls `write(row, output, values)` with kLanes of multiply's outputs at a
// time.
template <typename Write>
inline void unpack(const float* sums, int64_t rows, int64_t count,
                   Write write) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t n = 0; n < count; n += kLanes) {
      Vec x[kLanes];
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        x[i] = load(sums + (n + i) * kGroupRows + row);
      }
      transpose(x);
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        if (row + i < rows) write(row + i, n, x[i]);
      }
    }
  }
}
