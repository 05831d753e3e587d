// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Products of BF16 values, summed in float32: a lane holds two channels.

using Operand = BFloat16;
constexpr int kLaneChannels = 2;

inline Vec multiply_add(Vec x, Vec weight, Vec sums) {
  return _mm512_dpbf16_ps(sums, (__m512bh)x, (__m512bh)weight);
}

// One vector of operands, from consecutive channels of one row.
inline Vec join(const Vec (&x)[kLaneChannels]) {
  return (Vec)_mm512_cvtne2ps_pbh(x[1], x[0]);
}

// The same, from one vector of rows for each channel.
inline Vec interleave(const Vec (&x)[kLaneChannels]) {
  const __v32hi order = {0,  16, 1,  17, 2,  18, 3,  19, 4,  20, 5,
                         21, 6,  22, 7,  23, 8,  24, 9,  25, 10, 26,
                         11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  return (Vec)__builtin_shuffle((__v32hi)join(x), order);
}

// GELU is max(x, 0) - |x| erfc(|x| / sqrt(2)) / 2. The second term is here a
// quadratic in |x| for each of 16 intervals: Chebyshev's fit around i * 0.28,
// but exact at 0, and 0 in the last. That is within 1e-4 in half the operations
// of float32's formula, and the result is rounded to BF16 next.
inline Vec gelu(Vec x) {
  const Vec c0 = {0,         0.00095446, 0.0159315, 0.068142,
                  0.165316,  0.285076,   0.385369,  0.430023,
                  0.408422,  0.336729,   0.244247,  0.157363,
                  0.0906904, 0.0470028,  0.0219984, 0};
  const Vec c1 = {0.499989,   0.489302,   0.420107,   0.271804,
                  0.0731846,  -0.117924,  -0.249333,  -0.299303,
                  -0.279227,  -0.219128,  -0.149536,  -0.0903018,
                  -0.0487682, -0.0237185, -0.0104391, 0};
  const Vec c2 = {-0.397724,  -0.367758,   -0.287173,  -0.181513,
                  -0.0798493, -0.00353239, 0.0395389,  0.0535213,
                  0.0488574,  0.0362591,   0.0231642,  0.0130665,
                  0.00659724, 0.00300603,  0.00124274, 0};
  const Vec a = min(abs(x), splat(15 * 0.28f));
  // Adding 2^23 leaves the nearest integer in the lowest bits.
  const auto i = (__v16si)fmadd(a, splat(1 / 0.28f), splat(0x1p23f));
  const Vec slope =
      fmadd(__builtin_shuffle(c2, i), a, __builtin_shuffle(c1, i));
  // With x second, a NaN stays one.
  return fnmadd(slope, a, max(splat(0.0f), x) - __builtin_shuffle(c0, i));
}
