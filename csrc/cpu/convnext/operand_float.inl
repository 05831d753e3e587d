// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Products in float32: a lane holds one channel.

using Operand = float;
constexpr int kLaneChannels = 1;

inline Vec multiply_add(Vec x, Vec weight, Vec sums) {
  return fmadd(x, weight, sums);
}

// One vector of operands, from consecutive channels of one row.
inline Vec join(const Vec (&x)[kLaneChannels]) { return x[0]; }

// The same, from one vector of rows for each channel.
inline Vec interleave(const Vec (&x)[kLaneChannels]) { return x[0]; }

// GELU is max(x, 0) - |x| erfc(|x| / sqrt(2)) / 2. Abramowitz and Stegun's
// 7.1.28 gives erfc within 3e-7, as a polynomial to the power of -16. Its
// coefficients here include both of those constants.
inline Vec gelu(Vec x) {
  const Vec a = min(abs(x), splat(8.0f));
  Vec p = splat(5.621299664e-6f);
  p = fmadd(p, a, splat(5.105520901e-5f));
  p = fmadd(p, a, splat(3.968613701e-5f));
  p = fmadd(p, a, splat(3.422739239e-3f));
  p = fmadd(p, a, splat(2.207699846e-2f));
  p = fmadd(p, a, splat(5.207516304e-2f));
  p = fmadd(p, a, splat(1.044273782f));
  p *= p, p *= p, p *= p, p *= p;
  // With x second, a NaN stays one.
  return max(splat(0.0f), x) - a / p;
}
