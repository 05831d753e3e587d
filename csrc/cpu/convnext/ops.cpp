// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// The torch ops of a causal 1-D ConvNeXt. Both take
//   x:      [rows, width], consecutive rows of recordings laid end to end
//   tail:   [context, width], the rows before x. They leave the next call's.
//   starts: the rows of x that begin a recording, which see zeros before them
//   isa:    "avx2", "avx512" or "avx512_bf16"

#ifdef __x86_64__

  #include <ATen/Parallel.h>
  #include <ATen/core/Tensor.h>
  #include <ATen/ops/empty.h>
  #include <torch/library.h>

  #include "kernels.h"

namespace convnext {
namespace {

Isa parse_isa(const std::string& name) {
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 =
      __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (name == "avx2" && avx2) return Isa::kAvx2;
  if (name == "avx512" && avx512) return Isa::kAvx512;
  TORCH_CHECK(
      name == "avx512_bf16" && avx512 && __builtin_cpu_supports("avx512bf16"),
      "This CPU has no instruction set named '", name, "'");
  return Isa::kAvx512Bf16;
}

// Checks the arguments of one call, and hands out their data as T.
template <typename T>
class Arguments {
 public:
  Arguments(const at::Tensor& x, const at::Tensor& tail, at::IntArrayRef starts)
      : dtype_(x.scalar_type()) {
    const int64_t rows = x.size(0), width = x.size(-1), context = tail.size(0);
    TORCH_CHECK(width > 0, "x has no channels");
    TORCH_CHECK(
        std::is_sorted(starts.begin(), starts.end()) &&
            (starts.empty() || (starts.front() >= 0 && starts.back() < rows)),
        "starts must be rows of x in order, but are ", starts);
    tail_ = data("tail", tail, {context, width});
    input = {data("x", x, {rows, width}),   tail_, rows, width, context,
             {starts.data(), starts.size()}};
  }

  T* data(const char* name, const at::Tensor& tensor,
          at::IntArrayRef shape) const {
    TORCH_CHECK(tensor.sizes() == shape, name, " must have the shape ", shape,
                ", but has ", tensor.sizes());
    TORCH_CHECK(tensor.scalar_type() == dtype_, name,
                " must have the dtype of x");
    TORCH_CHECK(tensor.is_contiguous(), name, " must be contiguous");
    return static_cast<T*>(tensor.data_ptr());
  }

  Linear<T> linear(const at::Tensor& weight, const at::Tensor& bias,
                   int64_t outputs, int64_t inputs) const {
    TORCH_CHECK(outputs > 0, "weight has no outputs");
    return {data("weight", weight, {outputs, inputs}),
            data("bias", bias, {outputs}), outputs, inputs};
  }

  void update_tail() const {
    if (!input.rows) return;
    // The last row's window, less its first row. Rows only move towards the
    // front.
    const int64_t zeros =
        std::max<int64_t>(0, input.padding(input.rows - 1) - 1);
    input.copy_window(input.rows, input.context, zeros, tail_);
  }

  Input<T> input;

 private:
  at::ScalarType dtype_;
  T* tail_;
};

template <typename Run>
at::Tensor dispatch(const at::Tensor& x, const at::Tensor& tail,
                    at::IntArrayRef starts, int64_t outputs, Run run) {
  const at::Tensor out = at::empty({x.size(0), outputs}, x.options());
  const auto run_as = [&]<typename T>(const Arguments<T>& arguments) {
    run(arguments, static_cast<T*>(out.data_ptr()));
    arguments.update_tail();
  };
  if (x.scalar_type() == at::kFloat) {
    run_as(Arguments<float>(x, tail, starts));
  } else {
    TORCH_CHECK(x.scalar_type() == at::kBFloat16,
                "x must be float32 or bfloat16, but is ", x.scalar_type());
    run_as(Arguments<BFloat16>(x, tail, starts));
  }
  return out;
}

at::Tensor conv_op(const at::Tensor& x, at::Tensor& tail,
                   at::IntArrayRef starts, const at::Tensor& weight,
                   const at::Tensor& bias, const std::string& isa) {
  const int64_t outputs = weight.size(0);
  return dispatch(x, tail, starts, outputs, [&](const auto& args, auto* out) {
    const int64_t window = (args.input.context + 1) * args.input.width;
    causal_conv(parse_isa(isa), at::get_num_threads(), args.input,
                args.linear(weight, bias, outputs, window), out);
  });
}

at::Tensor block_op(const at::Tensor& x, at::Tensor& tail,
                    at::IntArrayRef starts, const at::Tensor& norm,
                    const at::Tensor& mixer, const at::Tensor& mixer_bias,
                    const at::Tensor& gamma, const at::Tensor& ffn_norm,
                    const at::Tensor& up, const at::Tensor& up_bias,
                    const at::Tensor& down, const at::Tensor& down_bias,
                    const at::Tensor& ffn_gamma, double eps,
                    const std::string& isa) {
  const int64_t width = x.size(-1), hidden = up.size(0);
  return dispatch(
      x, tail, starts, width,
      [&]<typename T>(const Arguments<T>& args, T* out) {
        const Block<T> weights{
            args.data("norm", norm, {width}),
            args.data("mixer", mixer, {width, 1, args.input.context + 1}),
            args.data("mixer_bias", mixer_bias, {width}),
            args.data("gamma", gamma, {width}),
            args.data("ffn_norm", ffn_norm, {width}),
            args.linear(up, up_bias, hidden, width),
            args.linear(down, down_bias, width, hidden),
            args.data("ffn_gamma", ffn_gamma, {width}),
            static_cast<float>(eps)};
        block(parse_isa(isa), at::get_num_threads(), args.input, weights, out);
      });
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(_C, ops) {
  // weight is [outputs, (context + 1) * width], with the earliest row first.
  ops.def(
      "convnext_conv(Tensor x, Tensor! tail, int[] starts, Tensor weight, "
      "Tensor bias, str isa) -> Tensor");
  ops.impl("convnext_conv", c10::kCPU, &conv_op);

  ops.def(
      "convnext_block(Tensor x, Tensor! tail, int[] starts, Tensor norm, "
      "Tensor mixer, Tensor mixer_bias, Tensor gamma, Tensor ffn_norm, "
      "Tensor up, Tensor up_bias, Tensor down, Tensor down_bias, "
      "Tensor ffn_gamma, float eps, str isa) -> Tensor");
  ops.impl("convnext_block", c10::kCPU, &block_op);
}

}  // namespace convnext

#endif
