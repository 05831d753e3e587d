// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The layers of a causal 1-D ConvNeXt, over recordings laid end to end.
// Nothing here needs torch. T is float or BFloat16.

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace convnext {

enum class Isa { kAvx2, kAvx512, kAvx512Bf16 };

struct BFloat16 {
  uint16_t bits;
};

// Consecutive rows of one or more recordings.
template <typename T>
struct Input {
  const T* x;     // [rows, width]
  const T* tail;  // [context, width], the rows before x
  int64_t rows, width, context;
  std::span<const int64_t> starts;  // The rows that begin a recording, in order

  // Negative rows are the tail's.
  const T* row(int64_t t) const {
    return t < 0 ? tail + (context + t) * width : x + t * width;
  }

  // How many of the `context` rows before row t are before its recording, and
  // so count as zeros.
  int64_t padding(int64_t t) const {
    const auto next = std::upper_bound(starts.begin(), starts.end(), t);
    if (next == starts.begin()) return 0;
    return std::max<int64_t>(0, context - (t - next[-1]));
  }

  // The first row after t that begins a recording, or `end` if that is sooner.
  int64_t next_start(int64_t t, int64_t end) const {
    const auto next = std::upper_bound(starts.begin(), starts.end(), t);
    return next == starts.end() ? end : std::min(*next, end);
  }

  // Copies the `count` rows that start `context` rows before row t.
  void copy_window(int64_t t, int64_t count, int64_t zeros, T* out) const {
    std::fill_n(out, zeros * width, T{});
    for (int64_t i = zeros; i < count; ++i) {
      std::copy_n(row(t - context + i), width, out + i * width);
    }
  }
};

template <typename T>
struct Linear {
  const T* weight;  // [outputs, inputs]
  const T* bias;    // [outputs]
  int64_t outputs, inputs;
};

template <typename T>
struct Block {
  const T* norm;        // [width]
  const T* mixer;       // [width, context + 1]
  const T* mixer_bias;  // [width]
  const T* gamma;       // [width]
  const T* ffn_norm;    // [width]
  Linear<T> up, down;
  const T* ffn_gamma;  // [width]
  float eps;
};

// out[t] = linear(rows t - context to t, joined)
template <typename T>
void causal_conv(Isa isa, int threads, const Input<T>& input,
                 const Linear<T>& linear, T* out);

// y = x + gamma * mixer(norm(x))
// out = y + ffn_gamma * down(gelu(up(ffn_norm(y))))
template <typename T>
void block(Isa isa, int threads, const Input<T>& input, const Block<T>& weights,
           T* out);

}  // namespace convnext
