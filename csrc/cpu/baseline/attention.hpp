// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project

// What the baseline x86 build adds to the attention kernel's "vec" variant,
// which is compiled for AVX2 without FMA.

#pragma once

#if defined(__x86_64__) && defined(VLLM_CPU_NO_ONEDNN)
  #define VLLM_CPU_BASELINE_ATTENTION

  #include <immintrin.h>

  #include <cstdint>

namespace cpu_baseline {

// c[rows, 32] = a[rows, depth] @ b[depth, 32], or `+=`, for up to 8 rows and a
// BF16 `b`. Returns false, with nothing done, if no instruction set is
// selected.
bool attention_gemm(int rows, int depth, const float* a, int64_t lda,
                    const void* b, int64_t ldb, float* c, int64_t ldc,
                    bool accumulate);

// e^x = 2^n e^r, with |r| <= ln(2) / 2. The relative error is below 3e-7.
inline __m256 exp(__m256 x) {
  const __m256 underflows = _mm256_cmp_ps(x, _mm256_set1_ps(-87.f), _CMP_LT_OQ);
  x = _mm256_min_ps(_mm256_set1_ps(88.f), x);
  const __m256i n = _mm256_cvtps_epi32(x * 1.44269504f);
  const __m256 whole = _mm256_cvtepi32_ps(n);
  // ln(2) in two parts, of which the first has an exact product.
  const __m256 r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
  __m256 series = r * (1.f / 720) + 1.f / 120;
  series = ((series * r + 1.f / 24) * r + 1.f / 6) * r + 0.5f;
  series = (series * r + 1.f) * r + 1.f;
  const __m256i exponent = _mm256_add_epi32(n, _mm256_set1_epi32(127));
  const __m256 power = _mm256_castsi256_ps(_mm256_slli_epi32(exponent, 23));
  return _mm256_andnot_ps(underflows, series * power);
}

}  // namespace cpu_baseline

  // Without it, the softmax calls std::exp for one value at a time.
  #define DEFINE_FAST_EXP                                      \
    auto fast_exp = [](const vec_op::FP32Vec16& x) {           \
      return vec_op::FP32Vec16(cpu_baseline::exp(x.reg_low),   \
                               cpu_baseline::exp(x.reg_high)); \
    };
#endif
