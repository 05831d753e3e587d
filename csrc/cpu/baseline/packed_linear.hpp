// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project

// The product with a packed weight. A vector holds neighbouring outputs, and
// each input is broadcast to all of them.

#pragma once

#include <omp.h>

#include <algorithm>

#include "simd.hpp"

namespace cpu_baseline {
namespace {
namespace packed {

// A tile's sums fill at most three quarters of the registers.
constexpr int kTileRows = kLanes == 16 ? 12 : 6;
// Few rows wait for memory, which is faster when more panels are read at once.
template <int Rows>
constexpr int kTileVectors = Rows <= (kLanes == 16 ? 6 : 2) ? 4 : 2;

// A block of the weight, 512 KiB, stays in cache while the rows pass by it.
constexpr int64_t kBlockColumns = 128;
constexpr int64_t kBlockVectors = kBlockColumns / kLanes;
constexpr int64_t kBlockPairs = 1024;
constexpr int64_t kBlockRows = 480;
constexpr int64_t kPrefetchWords = 256;

// Adds the products of `pairs` pairs of inputs to a tile of a block's `sums`.
template <int Rows>
[[gnu::noinline]] void add_tile(const uint32_t* x, const uint32_t* weight,
                                int64_t panel_words, int64_t pairs,
                                Floats* sums) {
  constexpr int kVectors = kTileVectors<Rows>;
  Floats tile[Rows][kVectors];
  UNROLL for (int row = 0; row < Rows; ++row) {
    UNROLL for (int v = 0; v < kVectors; ++v) {
      tile[row][v] = sums[row * kBlockVectors + v];
    }
  }
  const uint32_t* const end = weight + pairs * kPanel;
  do {
    UNROLL for (int p = 0; p < kParts; ++p) {
      Words weights[kVectors];
      UNROLL for (int v = 0; v < kVectors; ++v) {
        const uint32_t* line = weight + v * kLanes / kPanel * panel_words;
        const int lane = v * kLanes % kPanel;
        if (p == 0 && lane == 0) __builtin_prefetch(line + kPrefetchWords);
        weights[v] = part(load<Words>(line + lane), p);
      }
      UNROLL for (int row = 0; row < Rows; ++row) {
        const Words input = Words{} + *x++;
        UNROLL for (int v = 0; v < kVectors; ++v) {
          tile[row][v] = multiply_add(input, weights[v], tile[row][v]);
        }
      }
      end_part();
    }
  } while ((weight += kPanel) != end);
  UNROLL for (int row = 0; row < Rows; ++row) {
    UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[row * kBlockVectors + v] = tile[row][v];
    }
  }
}

// Writes a tile's inputs as [k / 2, kParts, Rows], which `add_tile` reads.
template <int Rows>
void interleave(const BF16* x, int64_t k, uint32_t* to) {
  for (int64_t i = 0; i < k; i += 2) {
    UNROLL for (int p = 0; p < kParts; ++p) {
      UNROLL for (int row = 0; row < Rows; ++row) {
        *to++ = part(load<uint32_t>(x + row * k + i), p);
      }
    }
  }
}

// Computes `columns` outputs from `first` on, of at most kBlockRows rows.
void compute_block(const Linear& op, const uint32_t* x, int64_t tile_rows,
                   int64_t first, int64_t columns) {
  Floats sums[kBlockRows * kBlockVectors];
  for (int64_t row = 0; row < op.m; ++row) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      sums[row * kBlockVectors + i / kLanes] =
          op.bias ? widen(op.bias + first + i) : Floats{};
    }
  }
  const int64_t pairs = op.k / 2;
  const auto* weight = reinterpret_cast<const uint32_t*>(op.weight);
  for (int64_t pair = 0; pair < pairs; pair += kBlockPairs) {
    for (int64_t row = 0; row < op.m; row += tile_rows) {
      with_constant<kTileRows>(std::min(tile_rows, op.m - row), [&](auto rows) {
        for (int64_t i = 0; i < columns; i += kTileVectors<rows> * kLanes) {
          add_tile<rows>(x + (row * pairs + pair * rows) * kParts,
                         weight + (first + i) * pairs + pair * kPanel,
                         pairs * kPanel, std::min(kBlockPairs, pairs - pair),
                         sums + row * kBlockVectors + i / kLanes);
        }
      });
    }
  }
  for (int64_t row = 0; row < op.m; ++row) {
    for (int64_t i = 0; i < columns; i += kLanes) {
      store(op.out + row * op.n + first + i,
            narrow(sums[row * kBlockVectors + i / kLanes]));
    }
  }
}

void linear(const Linear& whole) {
  const int64_t n = whole.n, k = whole.k;
  const int64_t block_rows = even_piece(whole.m, kBlockRows);
  const int64_t row_words = k / 2 * kParts;
  uint32_t* const x = scratch(block_rows * row_words);
  // Narrower blocks, where there would be too few to keep the threads even.
  const int64_t columns = n < 4 * omp_get_max_threads() * kBlockColumns
                              ? kSizeMultiple
                              : kBlockColumns;

#pragma omp parallel
  for (int64_t start = 0; start < whole.m; start += block_rows) {
    const Linear op = whole.rows(start, block_rows);
    const int64_t tile_rows = even_piece(op.m, kTileRows);
#pragma omp for
    for (int64_t row = 0; row < op.m; row += tile_rows) {
      with_constant<kTileRows>(std::min(tile_rows, op.m - row), [&](auto rows) {
        interleave<rows>(op.x + row * k, k, x + row * row_words);
      });
    }
#pragma omp for schedule(dynamic)
    for (int64_t first = 0; first < n; first += columns) {
      compute_block(op, x, tile_rows, first, std::min(columns, n - first));
    }
  }
}

}  // namespace packed
}  // namespace
}  // namespace cpu_baseline
