// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project
// Shares a layer out between threads. A layer first packs a group of rows, and
// then runs its products on the group in turn, a chunk of outputs at a time.

// A multiple of both kStripOutputs and kLanes.
constexpr int kChunkOutputs = 96;
// Weights up to this size are read from the cache again for each group.
constexpr int64_t kMaxNarrowWeights = 1 << 18;

struct Group {
  int64_t first, rows;
  float* data;     // What the layer keeps from one product to the next
  float* scratch;  // The thread's own
};

template <typename Layer>
void run(const Layer& layer, int64_t rows, int threads) {
  const int64_t groups = ceil_div(rows, kGroupRows);
  const bool narrow =
      layer.product(0).outputs * layer.product(0).inputs <= kMaxNarrowWeights;
  const int64_t group_size = layer.group_size(),
                scratch_size = layer.scratch_size();
  const Buffer data = allocate((narrow ? threads : groups) * group_size);
  const Buffer scratch = allocate(threads * scratch_size);

#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    alignas(64) float sums[kChunkOutputs * kGroupRows] = {};
    const auto group = [&](int64_t g) {
      return Group{g * kGroupRows,
                   std::min<int64_t>(kGroupRows, rows - g * kGroupRows),
                   data.get() + (narrow ? thread : g) * group_size,
                   scratch.get() + thread * scratch_size};
    };
    const auto run_chunk = [&](int i, int64_t g, int64_t first) {
      const int64_t left = layer.product(i).outputs - first;
      layer.run_product(i, group(g), first,
                        std::min<int64_t>(kChunkOutputs, left), sums);
    };

    if (narrow) {
      // A thread takes a group through the whole layer, within its own cache.
#pragma omp for schedule(guided)
      for (int64_t g = 0; g < groups; ++g) {
        layer.pack(group(g));
        for (int i = 0; i < Layer::kProducts; ++i) {
          for (int64_t n = 0; n < layer.product(i).outputs;
               n += kChunkOutputs) {
            run_chunk(i, g, n);
          }
        }
      }
    } else {
      // Threads share out the outputs, so each weight leaves memory only once.
#pragma omp for
      for (int64_t g = 0; g < groups; ++g) layer.pack(group(g));
      for (int i = 0; i < Layer::kProducts; ++i) {
        const int64_t chunks =
            ceil_div(layer.product(i).outputs, kChunkOutputs);
#pragma omp for schedule(guided)
        for (int64_t task = 0; task < chunks * groups; ++task) {
          run_chunk(i, task % groups, task / groups * kChunkOutputs);
        }
      }
    }
  }
}
