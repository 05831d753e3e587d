// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// A causal convolution, as one product over its windows.

template <typename T>
struct ConvLayer {
  static constexpr int kProducts = 1;
  const Input<T>& input;
  const Linear<T>& linear;
  T* out;

  const Linear<T>& product(int) const { return linear; }
  int64_t group_size() const { return Packed::size(linear.inputs); }
  int64_t scratch_size() const { return kLanes * linear.inputs; }

  void pack(const Group& group) const {
    const int64_t size = linear.inputs, context = input.context;
    for (int64_t row = 0; row < group.rows; row += kLanes) {
      const T* windows[kLanes];
      for (int i = 0; i < kLanes; ++i) {
        const int64_t t = group.first + std::min(row + i, group.rows - 1);
        const int64_t zeros = input.padding(t);
        if (t >= context && !zeros) {
          windows[i] = input.row(t - context);
        } else {
          T* copy = reinterpret_cast<T*>(group.scratch) + i * size;
          input.copy_window(t, context + 1, zeros, copy);
          windows[i] = copy;
        }
      }
      Packed{group.data, size}.fill(row, [&](int i, int64_t c) {
        return load(windows[i] + c, size - c);
      });
    }
  }

  void run_product(int, const Group& group, int64_t first, int64_t count,
                   float* sums) const {
    multiply({group.data, linear.inputs}, group.rows, linear, first, count,
             sums);
    const int64_t width = linear.outputs;
    T* corner = out + group.first * width + first;
    unpack(sums, group.rows, count, [=](int64_t row, int64_t n, Vec x) {
      store(corner + row * width + n, x, count - n);
    });
  }
};

template <typename T>
void run_conv(int threads, const Input<T>& input, const Linear<T>& linear,
              T* out) {
  run(ConvLayer<T>{input, linear, out}, input.rows, threads);
}
