// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Vectors of AVX2 with FMA. `count` is how many values are left in the row: a
// load fills the lanes past it with zeros, and a store leaves them out.

using Vec = __m256;
constexpr int kLanes = 8;
// With six rows of weights, 12 of the 16 registers hold sums.
constexpr int kPanelVecs = 2;

inline Vec splat(float x) { return _mm256_set1_ps(x); }
inline Vec fmadd(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
inline Vec fnmadd(Vec a, Vec b, Vec c) { return _mm256_fnmadd_ps(a, b, c); }
inline Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
inline Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
inline Vec abs(Vec x) { return _mm256_andnot_ps(splat(-0.0f), x); }
inline Vec sqrt(Vec x) { return _mm256_sqrt_ps(x); }

inline Vec load(const float* p) { return _mm256_loadu_ps(p); }
inline void store(float* p, Vec x) { _mm256_storeu_ps(p, x); }

inline Vec load(const BFloat16* p) {
  const __m256i wide = _mm256_cvtepu16_epi32(_mm_loadu_si128((__m128i*)p));
  return (Vec)_mm256_slli_epi32(wide, 16);
}

inline void store(BFloat16* p, Vec x) {
  // Rounds to the nearest, and ties to even.
  const auto bits = (__v8su)x;
  const auto high = (__m256i)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  _mm_storeu_si128((__m128i*)p,
                   _mm_packus_epi32(_mm256_castsi256_si128(high),
                                    _mm256_extracti128_si256(high, 1)));
}

template <typename T>
inline Vec load(const T* p, int64_t count) {
  if (count >= kLanes) [[likely]]
    return load(p);
  T values[kLanes] = {};
  std::copy_n(p, std::max<int64_t>(count, 0), values);
  return load(values);
}

template <typename T>
inline void store(T* p, Vec x, int64_t count) {
  if (count >= kLanes) [[likely]]
    return store(p, x);
  T values[kLanes];
  store(values, x);
  std::copy_n(values, count, p);
}

[[gnu::always_inline]] inline void transpose(Vec (&x)[kLanes]) {
  Vec a[kLanes], b[kLanes];
#pragma GCC unroll 4
  for (int i = 0; i < kLanes; i += 2) {
    a[i] = _mm256_unpacklo_ps(x[i], x[i + 1]);
    a[i + 1] = _mm256_unpackhi_ps(x[i], x[i + 1]);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    const int first = i / 2 * 4 + i % 2;
    b[2 * i] = _mm256_shuffle_ps(a[first], a[first + 2], 0x44);
    b[2 * i + 1] = _mm256_shuffle_ps(a[first], a[first + 2], 0xee);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    x[i] = _mm256_permute2f128_ps(b[i], b[i + 4], 0x20);
    x[i + 4] = _mm256_permute2f128_ps(b[i], b[i + 4], 0x31);
  }
}
