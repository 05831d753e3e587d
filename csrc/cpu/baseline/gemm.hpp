// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project

// The products that the baseline x86 build has for each instruction set.

#pragma once

#include <algorithm>
#include <cstdint>

namespace cpu_baseline {

// The bits of a BF16 value.
using BF16 = uint16_t;

// Both sizes of a weight are multiples of this.
constexpr int64_t kSizeMultiple = 64;
// A packed weight is [n / kPanel, k / 2, kPanel, 2]. A cache line of it holds
// two neighbouring inputs' weights for each output of a panel.
constexpr int64_t kPanel = 16;

// out[m, n] = x[m, k] @ weight[n, k].T + bias[n], summed in float32.
struct Linear {
  BF16* out;
  const BF16* x;
  const BF16* weight;
  const BF16* bias;  // May be null.
  int64_t m, n, k;

  // The same product for at most `count` rows, from `first` on.
  Linear rows(int64_t first, int64_t count) const {
    return {out + first * n,
            x + first * k,
            weight,
            bias,
            std::min(count, m - first),
            n,
            k};
  }
};

struct Kernels {
  void (*packed_linear)(const Linear&);
  void (*row_major_linear)(const Linear&);
  // See attention.hpp.
  void (*attention_gemm)(int rows, int depth, const float* a, int64_t lda,
                         const BF16* b, int64_t ldb, float* c, int64_t ldc,
                         bool accumulate);
};

}  // namespace cpu_baseline
