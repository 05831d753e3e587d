// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project

// The ops of the baseline x86 build, and its choice of an instruction set.

#ifdef VLLM_CPU_MULTI_ISA
  #include <ATen/core/Tensor.h>
  #include <sys/mman.h>
  #include <torch/library.h>

  #include "attention.hpp"
  #include "gemm.hpp"

namespace cpu_baseline {

extern const Kernels avx2, avx512, avx512_bf16;

namespace {

const Kernels* selected = nullptr;

// The instruction sets that this CPU runs, the fastest last.
std::vector<std::pair<std::string, const Kernels*>> supported() {
  std::vector<std::pair<std::string, const Kernels*>> isas{{"torch", nullptr}};
  if (!__builtin_cpu_supports("fma")) return isas;
  isas.emplace_back("avx2", &avx2);
  if (!(__builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl"))) {
    return isas;
  }
  isas.emplace_back("avx512", &avx512);
  if (__builtin_cpu_supports("avx512bf16")) {
    isas.emplace_back("avx512_bf16", &avx512_bf16);
  }
  return isas;
}

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const auto& isa : supported()) names.push_back(isa.first);
  return names;
}

void select_isa(const std::string& wanted) {
  for (const auto& [name, kernels] : supported()) {
    if (name == wanted) {
      selected = kernels;
      return;
    }
  }
  TORCH_CHECK_VALUE(false, "This CPU cannot run ", wanted);
}

bool is_packed(const at::Tensor& weight) {
  return weight.dim() == 4 && weight.size(2) == kPanel && weight.size(3) == 2;
}

// A weight's outputs and inputs, if the kernels can take it.
std::pair<int64_t, int64_t> checked_sizes(const at::Tensor& weight) {
  TORCH_CHECK(weight.scalar_type() == at::kBFloat16 && weight.is_contiguous() &&
                  (weight.dim() == 2 || is_packed(weight)),
              "The weight must be a contiguous BF16 matrix, or a packed one");
  const int64_t n = weight.size(0) * (is_packed(weight) ? kPanel : 1);
  const int64_t k = weight.size(1) * (is_packed(weight) ? 2 : 1);
  TORCH_CHECK(n && k && n % kSizeMultiple == 0 && k % kSizeMultiple == 0,
              "The weight's sizes must be multiples of ", kSizeMultiple);
  return {n, k};
}

at::Tensor pack_weight(const at::Tensor& weight) {
  TORCH_CHECK(!is_packed(weight), "The weight is already packed");
  const auto [n, k] = checked_sizes(weight);
  at::Tensor packed = weight.new_empty({n / kPanel, k / 2, kPanel, 2});
  // Huge pages make a decoding step a tenth faster. The advice may be ignored.
  constexpr uintptr_t kPage = 4096;
  const auto address = reinterpret_cast<uintptr_t>(packed.data_ptr());
  madvise(reinterpret_cast<void*>(address / kPage * kPage), packed.nbytes(),
          MADV_HUGEPAGE);
  // A pair is copied as one value, which is several times as fast.
  const at::Tensor pairs = weight.view(at::kInt).view({-1, kPanel, k / 2, 1});
  packed.view(at::kInt).copy_(pairs.transpose(1, 2));
  return packed;
}

at::Tensor linear(const at::Tensor& x, const at::Tensor& weight,
                  const std::optional<at::Tensor>& bias) {
  TORCH_CHECK(selected, "No instruction set is selected");
  const auto [n, k] = checked_sizes(weight);
  TORCH_CHECK(x.scalar_type() == at::kBFloat16 && x.size(-1) == k,
              "The input must be BF16, with a last dimension of ", k);
  TORCH_CHECK(!bias || (bias->scalar_type() == at::kBFloat16 &&
                        bias->numel() == n && bias->is_contiguous()),
              "The bias must be ", n, " contiguous BF16 values");

  auto sizes = x.sizes().vec();
  sizes.back() = n;
  at::Tensor out = x.new_empty(sizes);
  if (x.numel() == 0) return out;
  const at::Tensor rows = x.contiguous();
  const auto bits = [](const at::Tensor& tensor) {
    return static_cast<BF16*>(tensor.data_ptr());
  };
  const Linear op{bits(out),
                  bits(rows),
                  bits(weight),
                  bias ? bits(*bias) : nullptr,
                  x.numel() / k,
                  n,
                  k};
  (is_packed(weight) ? selected->packed_linear
                     : selected->row_major_linear)(op);
  return out;
}

}  // namespace

bool attention_gemm(int rows, int depth, const float* a, int64_t lda,
                    const void* b, int64_t ldb, float* c, int64_t ldc,
                    bool accumulate) {
  if (!selected) return false;
  selected->attention_gemm(rows, depth, a, lda, static_cast<const BF16*>(b),
                           ldb, c, ldc, accumulate);
  return true;
}

TORCH_LIBRARY_FRAGMENT(_C, ops) {
  ops.def("baseline_supported_isas() -> str[]", &supported_isas);
  ops.def("baseline_select_isa(str name) -> ()", &select_isa);
  ops.def("baseline_pack_weight(Tensor weight) -> Tensor");
  ops.impl("baseline_pack_weight", c10::kCPU, &pack_weight);
  ops.def("baseline_linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor");
  ops.impl("baseline_linear", c10::kCPU, &linear);
}

}  // namespace cpu_baseline
#endif
