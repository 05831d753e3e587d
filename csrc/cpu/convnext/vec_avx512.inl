// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Vectors of AVX-512. `count` is how many values are left in the row: a load
// fills the lanes past it with zeros, and a store leaves them out.

using Vec = __m512;
constexpr int kLanes = 16;
// With six rows of weights, 24 of the 32 registers hold sums.
constexpr int kPanelVecs = 4;

inline Vec splat(float x) { return _mm512_set1_ps(x); }
inline Vec fmadd(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
inline Vec fnmadd(Vec a, Vec b, Vec c) { return _mm512_fnmadd_ps(a, b, c); }
inline Vec min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
inline Vec max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
inline Vec abs(Vec x) { return _mm512_abs_ps(x); }
inline Vec sqrt(Vec x) { return _mm512_sqrt_ps(x); }

inline __mmask16 first_lanes(int64_t count) {
  return count >= kLanes ? 0xffff : count > 0 ? (1 << count) - 1 : 0;
}

inline Vec load(const float* p, int64_t count = kLanes) {
  return _mm512_maskz_loadu_ps(first_lanes(count), p);
}

inline void store(float* p, Vec x, int64_t count = kLanes) {
  _mm512_mask_storeu_ps(p, first_lanes(count), x);
}

inline Vec load(const BFloat16* p, int64_t count = kLanes) {
  const __m256i values = _mm256_maskz_loadu_epi16(first_lanes(count), p);
  return (Vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(values), 16);
}

inline void store(BFloat16* p, Vec x, int64_t count = kLanes) {
  // Rounds to the nearest, and ties to even.
  const auto bits = (__v16su)x;
  const auto high = (__m512i)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  _mm256_mask_storeu_epi16(p, first_lanes(count), _mm512_cvtepi32_epi16(high));
}

// Four rounds of interleaving the first half of the vectors with the second.
[[gnu::always_inline]] inline void transpose(Vec (&x)[kLanes]) {
  const __v16si low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
#pragma GCC unroll 4
  for (int round = 0; round < 4; ++round) {
    Vec y[kLanes];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      y[2 * i] = __builtin_shuffle(x[i], x[i + 8], low);
      y[2 * i + 1] = __builtin_shuffle(x[i], x[i + 8], low + 8);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) x[i] = y[i];
  }
}
