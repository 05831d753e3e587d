// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project

// Matrix products with BF16 weights, compiled once for each instruction set.

#ifdef VLLM_CPU_MULTI_ISA
  #include "packed_linear.hpp"
  #include "row_major_linear.hpp"

namespace cpu_baseline {
namespace {

// As many as leave registers for the sums of 8 rows.
constexpr int kAttentionVectors = kLanes == 16 ? 2 : 1;

template <int Rows>
void attention_tile(int depth, const float* a, int64_t lda, const BF16* b,
                    int64_t ldb, float* c, int64_t ldc, bool accumulate) {
  Floats tile[Rows][kAttentionVectors];
  UNROLL for (int row = 0; row < Rows; ++row) {
    UNROLL for (int v = 0; v < kAttentionVectors; ++v) {
      tile[row][v] =
          accumulate ? load<Floats>(c + row * ldc + v * kLanes) : Floats{};
    }
  }
  for (int i = 0; i < depth; ++i, b += ldb) {
    // The next call takes the next 32 columns.
    __builtin_prefetch(b + 32, 0, 2);
    UNROLL for (int v = 0; v < kAttentionVectors; ++v) {
      const Floats values = widen(b + v * kLanes);
      UNROLL for (int row = 0; row < Rows; ++row) {
        tile[row][v] += a[row * lda + i] * values;
      }
    }
  }
  UNROLL for (int row = 0; row < Rows; ++row) {
    UNROLL for (int v = 0; v < kAttentionVectors; ++v) {
      store(c + row * ldc + v * kLanes, tile[row][v]);
    }
  }
}

void attention_gemm(int rows, int depth, const float* a, int64_t lda,
                    const BF16* b, int64_t ldb, float* c, int64_t ldc,
                    bool accumulate) {
  with_constant<8>(rows, [&](auto count) {
    for (int i = 0; i < 32; i += kAttentionVectors * kLanes) {
      attention_tile<count>(depth, a, lda, b + i, ldb, c + i, ldc, accumulate);
    }
  });
}

}  // namespace

extern const Kernels VLLM_CPU_ISA{packed::linear, row_major::linear,
                                  attention_gemm};

}  // namespace cpu_baseline
#endif
