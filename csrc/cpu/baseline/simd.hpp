// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project

// Vectors of the instruction set that the including file is compiled for.

#pragma once

#include <immintrin.h>

#include <cstring>
#include <type_traits>
#include <vector>

#include "gemm.hpp"

#define UNROLL _Pragma("GCC unroll 16")

namespace cpu_baseline {
// Unnamed, so that the linker never takes one set's function for another's.
namespace {

#ifdef __AVX512F__
constexpr int kLanes = 16;
#else
constexpr int kLanes = 8;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Halves = BF16 __attribute__((vector_size(2 * kLanes)));

template <typename T>
T load(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <typename T>
void store(void* to, T value) {
  std::memcpy(to, &value, sizeof(T));
}

inline Floats widen(const BF16* from) {
#ifdef __AVX512F__
  return Floats(Words(_mm512_cvtepu16_epi32(load<__m256i>(from))) << 16);
#else
  return Floats(Words(_mm256_cvtepu16_epi32(load<__m128i>(from))) << 16);
#endif
}

// Rounds to nearest, ties to even. A NaN made from BF16 operands has no low
// bits to carry, so it stays one.
inline Halves narrow(Floats values) {
  const Words bits = Words(values);
  const Words rounded = bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector(rounded >> 16, Halves);
}

inline float sum_lanes(Floats values) {
#ifdef __AVX512F__
  return _mm512_reduce_add_ps(values);
#else
  values = _mm256_hadd_ps(values, values);
  values = _mm256_hadd_ps(values, values);
  return values[0] + values[4];
#endif
}

// A word holds a pair of BF16 values, and is multiplied in `kParts` steps:
// whole by the BF16 instructions, and otherwise each value as a float32.
#ifdef __AVX512BF16__
constexpr int kParts = 1;

template <typename T>
T part(T pairs, int) {
  return pairs;
}

inline Floats multiply_add(Words a, Words b, Floats sum) {
  return _mm512_dpbf16_ps(sum, __m512bh(a), __m512bh(b));
}
#else
constexpr int kParts = 2;

template <typename T>
T part(T pairs, int index) {
  return index ? pairs & 0xffff0000 : pairs << 16;
}

// In assembly, as GCC picks forms that move the sums between registers, and
// then spills them.
inline Floats multiply_add(Words a, Words b, Floats sum) {
  asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(b), "vm"(a));
  return sum;
}
#endif

// Keeps GCC from loading the next part's operands early, for which there are
// no registers left.
inline void end_part() { asm volatile("" ::: "memory"); }

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The size of equal pieces of `total`, as few as `most` allows.
inline int64_t even_piece(int64_t total, int64_t most) {
  return ceil_div(total, ceil_div(total, most));
}

// Room for the calling thread's inputs. It is kept between calls, as faulting
// its pages in anew would cost several percent.
inline uint32_t* scratch(int64_t words) {
  struct Vector {
    Words words;
  };
  thread_local std::vector<Vector> buffer;
  const size_t size = ceil_div(words, kLanes);
  if (buffer.size() < size) buffer = std::vector<Vector>(size);
  return reinterpret_cast<uint32_t*>(buffer.data());
}

// Calls `function` with `count`, from 1 to `Most`, as a compile-time constant.
template <int Most, typename Function>
void with_constant(int64_t count, Function function) {
  if (count == Most) {
    function(std::integral_constant<int, Most>());
  } else if constexpr (Most > 1) {
    with_constant<Most - 1>(count, function);
  }
}

}  // namespace
}  // namespace cpu_baseline
