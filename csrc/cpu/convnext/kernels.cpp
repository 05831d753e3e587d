// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Compiles the layers once for each instruction set, so that any x86 build of
// vLLM holds them all.

#ifdef __x86_64__

  #include "kernels.h"

  #include <immintrin.h>
  #include <omp.h>

  #include <bit>
  #include <cstring>
  #include <memory>
  #include <new>
  #include <type_traits>

namespace convnext {
namespace {

constexpr std::align_val_t kCacheLine{64};

struct Free {
  void operator()(float* p) const { operator delete[](p, kCacheLine); }
};
using Buffer = std::unique_ptr<float[], Free>;

Buffer allocate(int64_t size) { return Buffer(new (kCacheLine) float[size]); }

  #pragma GCC push_options
  #pragma GCC target("avx2,fma")
namespace avx2 {
  #include "vec_avx2.inl"
  #include "operand_float.inl"
  #include "layers.inl"
}  // namespace avx2

  #pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl")
namespace avx512 {
  #include "vec_avx512.inl"
  #include "operand_float.inl"
  #include "layers.inl"
}  // namespace avx512

  #pragma GCC target("avx512bf16")
namespace avx512_bf16 {
  #include "vec_avx512.inl"
  #include "operand_bf16.inl"
  #include "layers.inl"
}  // namespace avx512_bf16
  #pragma GCC pop_options

// BF16 instructions take their inputs in pairs.
template <typename T>
bool takes_pairs(Isa isa, const Linear<T>& linear) {
  return isa == Isa::kAvx512Bf16 && linear.inputs % 2 == 0;
}

}  // namespace

template <typename T>
void causal_conv(Isa isa, int threads, const Input<T>& input,
                 const Linear<T>& linear, T* out) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (takes_pairs(isa, linear)) {
      return avx512_bf16::run_conv(threads, input, linear, out);
    }
  }
  if (isa == Isa::kAvx2) return avx2::run_conv(threads, input, linear, out);
  avx512::run_conv(threads, input, linear, out);
}

template <typename T>
void block(Isa isa, int threads, const Input<T>& input, const Block<T>& weights,
           T* out) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    if (takes_pairs(isa, weights.up) && takes_pairs(isa, weights.down)) {
      return avx512_bf16::run_block(threads, input, weights, out);
    }
  }
  if (isa == Isa::kAvx2) return avx2::run_block(threads, input, weights, out);
  avx512::run_block(threads, input, weights, out);
}

  #define INSTANTIATE(T)                                                   \
    template void causal_conv(Isa, int, const Input<T>&, const Linear<T>&, \
                              T*);                                         \
    template void block(Isa, int, const Input<T>&, const Block<T>&, T*);
INSTANTIATE(float)
INSTANTIATE(BFloat16)

}  // namespace convnext

#endif
