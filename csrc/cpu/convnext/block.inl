// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// A ConvNeXt block. Its norms and mixer work on rows of float32, whose stride
// is the width padded with zeros. They take kLanes rows at a time, so their
// buffers have that many to spare, whose results nothing reads.

template <typename T>
class BlockLayer {
 public:
  static constexpr int kProducts = 2;

  BlockLayer(const Input<T>& input, const Block<T>& weights, T* out)
      : input_(input),
        weights_(weights),
        out_(out),
        stride_(round_up(input.width, kLaneChannels * kLanes)),
        folded_(allocate((input.context + 3) * stride_)) {
    const int64_t taps = input.context + 1;
    float* folded = folded_.get();
    std::fill_n(folded, (2 + taps) * stride_, 0.0f);
    for (int64_t c = 0; c < input.width; ++c) {
      const float gamma = to_float(weights.gamma[c]);
      const float scale = gamma * to_float(weights.norm[c]);
      folded[c] = to_float(weights.ffn_norm[c]);
      folded[stride_ + c] = gamma * to_float(weights.mixer_bias[c]);
      for (int64_t j = 0; j < taps; ++j) {
        folded[(2 + j) * stride_ + c] =
            scale * to_float(weights.mixer[c * taps + j]);
      }
    }
  }

  const Linear<T>& product(int i) const {
    return i ? weights_.down : weights_.up;
  }

  int64_t group_size() const {
    return kBufferRows * stride_ + Packed::size(input_.width) +
           Packed::size(weights_.up.outputs);
  }

  int64_t scratch_size() const {
    return (input_.context + kBufferRows) * stride_;
  }

  void pack(const Group& group) const {
    const int64_t stride = stride_, end = group.first + group.rows;
    for (int64_t first = group.first, stop; first < end; first = stop) {
      stop = input_.next_start(first, end);
      float* residual = group.data + (first - group.first) * stride;
      normalize(first, stop, group.scratch, residual);
      add_mixed(group.scratch, stop - first, residual);
    }
    // Spare rows are multiplied too, and a stray denormal would slow that down.
    std::fill(group.data + group.rows * stride,
              group.data + round_up(group.rows, kLanes) * stride, 0.0f);
    const float* weight = ffn_norm();
    for (int64_t row = 0; row < group.rows; row += kLanes) {
      const float* y = group.data + row * stride;
      const Vec scales = inverse_rms(y);
      normed(group).fill(row, [&](int i, int64_t c) {
        return load(y + i * stride + c) * scales[i] * load(weight + c);
      });
    }
  }

  void run_product(int i, const Group& group, int64_t first, int64_t count,
                   float* sums) const {
    if (i == 0) {
      multiply(normed(group), group.rows, weights_.up, first, count, sums);
      activate(group, first, count, sums);
    } else {
      multiply(hidden(group), group.rows, weights_.down, first, count, sums);
      add_residual(group, first, count, sums);
    }
  }

 private:
  static constexpr int kBufferRows = kGroupRows + kLanes;

  // The mixer's weights, a row for each tap, include its norm's and gamma.
  const float* ffn_norm() const { return folded_.get(); }
  const float* mixer_bias() const { return folded_.get() + stride_; }
  const float* mixer() const { return folded_.get() + 2 * stride_; }

  // A group's data is the residual's rows, and then these two.
  Packed normed(const Group& group) const {
    return {group.data + kBufferRows * stride_, input_.width};
  }
  Packed hidden(const Group& group) const {
    return {normed(group).data + Packed::size(input_.width),
            weights_.up.outputs};
  }

  // A lane for each of kLanes rows.
  Vec inverse_rms(const float* rows) const {
    Vec squares[kLanes] = {};
    for (int64_t c = 0; c < stride_; c += kLanes) {
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) {
        const Vec x = load(rows + i * stride_ + c);
        squares[i] = fmadd(x, x, squares[i]);
      }
    }
    transpose(squares);
    Vec total = squares[0];
#pragma GCC unroll 16
    for (int i = 1; i < kLanes; ++i) total += squares[i];
    return 1.0f / sqrt(total / static_cast<float>(input_.width) + weights_.eps);
  }

  // For rows of one recording: writes them normalized, after their context, and
  // starts their residual.
  void normalize(int64_t first, int64_t stop, float* normed,
                 float* residual) const {
    const int64_t width = input_.width, stride = stride_,
                  context = input_.context;
    const int64_t zeros = input_.padding(first), rows = context + stop - first;
    const float* bias = mixer_bias();
    std::fill_n(normed, zeros * stride, 0.0f);
    for (int64_t i = zeros; i < rows; ++i) {
      const T* x = input_.row(first - context + i);
      for (int64_t c = 0; c < stride; c += kLanes) {
        const Vec value = load(x + c, width - c);
        store(normed + i * stride + c, value);
        if (i >= context) {
          store(residual + (i - context) * stride + c, value + load(bias + c));
        }
      }
    }
    for (int64_t row = zeros; row < rows; row += kLanes) {
      float* x = normed + row * stride;
      const Vec scales = inverse_rms(x);
      for (int64_t c = 0; c < stride; c += kLanes) {
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) {
          store(x + i * stride + c, load(x + i * stride + c) * scales[i]);
        }
      }
    }
  }

  void add_mixed(const float* normed, int64_t rows, float* residual) const {
    constexpr int kRows = 8;
    const int64_t stride = stride_, taps = input_.context + 1;
    const float* weights = mixer();
    for (int64_t row = 0; row < rows; row += kRows) {
      for (int64_t c = 0; c < stride; c += kLanes) {
        const float* x = normed + row * stride + c;
        float* y = residual + row * stride + c;
        Vec sums[kRows];
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) sums[i] = load(y + i * stride);
        for (int64_t j = 0; j < taps; ++j, x += stride) {
          const Vec weight = load(weights + j * stride + c);
#pragma GCC unroll 8
          for (int i = 0; i < kRows; ++i) {
            sums[i] = fmadd(weight, load(x + i * stride), sums[i]);
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < kRows; ++i) store(y + i * stride, sums[i]);
      }
    }
  }

  void activate(const Group& group, int64_t first, int64_t count,
                const float* sums) const {
    for (int64_t row = 0; row < group.rows; row += kLanes) {
      float* out = hidden(group).at(row, first);
      for (int64_t n = 0; n < count; n += kLaneChannels, out += kPanelRows) {
        Vec parts[kLaneChannels];
#pragma GCC unroll 2
        for (int j = 0; j < kLaneChannels; ++j) {
          parts[j] = gelu(load(sums + (n + j) * kGroupRows + row));
        }
        store(out, interleave(parts));
      }
    }
  }

  void add_residual(const Group& group, int64_t first, int64_t count,
                    const float* sums) const {
    const int64_t width = input_.width, stride = stride_;
    const float* residual = group.data + first;
    const T* gamma = weights_.ffn_gamma + first;
    T* corner = out_ + group.first * width + first;
    unpack(sums, group.rows, count, [=](int64_t row, int64_t n, Vec x) {
      x = fmadd(x, load(gamma + n, count - n),
                load(residual + row * stride + n));
      store(corner + row * width + n, x, count - n);
    });
  }

  const Input<T>& input_;
  const Block<T>& weights_;
  T* out_;
  int64_t stride_;
  Buffer folded_;
};

template <typename T>
void run_block(int threads, const Input<T>& input, const Block<T>& weights,
               T* out) {
  run(BlockLayer<T>(input, weights, out), input.rows, threads);
}
