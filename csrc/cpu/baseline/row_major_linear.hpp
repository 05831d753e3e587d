// SPDX-License-Identifier: Apache-2.0
// SPDX-FileCopyrightText: Copyright contributors to the vLLM project

// The product with a weight that must keep its layout, as an LM head that may
// be the embedding too. A vector holds neighbouring terms of one output. With
// many rows this is slower than the packed product, but a head has few.

#pragma once

#include <algorithm>

#include "simd.hpp"

namespace cpu_baseline {
namespace {
namespace row_major {

constexpr int kTileRows = kLanes == 16 ? 6 : 3;
constexpr int kTileColumns = 4;
// Their inputs stay in cache while the weight passes by.
constexpr int64_t kBlockRows = 24;
// The inputs that a vector of pairs holds.
constexpr int64_t kStep = 2 * kLanes;
constexpr int64_t kCacheLine = 64;

// Writes a tile of `sums`, and at each step prefetches `bytes` from `ahead` on.
template <int Rows>
[[gnu::noinline]] void compute_tile(const uint32_t* x, const BF16* weight,
                                    int64_t k, float* sums, const char* ahead,
                                    int64_t bytes) {
  Floats tile[Rows][kTileColumns] = {};
  for (int64_t i = 0; i < k; i += kStep, ahead += bytes) {
    for (int64_t byte = 0; byte < bytes; byte += kCacheLine) {
      __builtin_prefetch(ahead + byte, 0, 2);
    }
    UNROLL for (int p = 0; p < kParts; ++p, x += Rows * kLanes) {
      UNROLL for (int column = 0; column < kTileColumns; ++column) {
        const Words weights = part(load<Words>(weight + column * k + i), p);
        UNROLL for (int row = 0; row < Rows; ++row) {
          tile[row][column] = multiply_add(load<Words>(x + row * kLanes),
                                           weights, tile[row][column]);
        }
      }
      end_part();
    }
  }
  UNROLL for (int row = 0; row < Rows; ++row) {
    UNROLL for (int column = 0; column < kTileColumns; ++column) {
      sums[row * kLanes + column] = sum_lanes(tile[row][column]);
    }
  }
}

// Writes a tile's inputs as [k / kStep, kParts, rows, kLanes].
void interleave(const Linear& tile, uint32_t* to) {
  for (int64_t i = 0; i < tile.k; i += kStep) {
    for (int p = 0; p < kParts; ++p) {
      for (int64_t row = 0; row < tile.m; ++row, to += kLanes) {
        store(to, part(load<Words>(tile.x + row * tile.k + i), p));
      }
    }
  }
}

// Computes kLanes outputs from `first` on, of at most kBlockRows rows.
void compute_block(const Linear& op, const uint32_t* x, int64_t tile_rows,
                   int64_t first) {
  // The tiles share the fetching of the next columns, to keep memory busy.
  const int64_t bytes =
      ceil_div(kTileColumns * sizeof(Words), ceil_div(op.m, tile_rows));
  float sums[kBlockRows * kLanes];
  for (int column = 0; column < kLanes; column += kTileColumns) {
    const BF16* weight = op.weight + (first + column) * op.k;
    auto* ahead = reinterpret_cast<const char*>(weight + kTileColumns * op.k);
    for (int64_t row = 0; row < op.m; row += tile_rows) {
      with_constant<kTileRows>(std::min(tile_rows, op.m - row), [&](auto rows) {
        compute_tile<rows>(x + row * op.k / 2 * kParts, weight, op.k,
                           sums + row * kLanes + column, ahead, bytes);
      });
      ahead += op.k / kStep * bytes;
    }
  }
  const Floats bias = op.bias ? widen(op.bias + first) : Floats{};
  for (int64_t row = 0; row < op.m; ++row) {
    store(op.out + row * op.n + first,
          narrow(load<Floats>(sums + row * kLanes) + bias));
  }
}

void linear(const Linear& whole) {
  const int64_t block_rows = even_piece(whole.m, kBlockRows);
  const int64_t row_words = whole.k / 2 * kParts;
  uint32_t* const x = scratch(block_rows * row_words);

#pragma omp parallel
  for (int64_t start = 0; start < whole.m; start += block_rows) {
    const Linear op = whole.rows(start, block_rows);
    const int64_t tile_rows = even_piece(op.m, kTileRows);
#pragma omp for
    for (int64_t row = 0; row < op.m; row += tile_rows) {
      interleave(op.rows(row, tile_rows), x + row * row_words);
    }
#pragma omp for schedule(dynamic, 16)
    for (int64_t first = 0; first < op.n; first += kLanes) {
      compute_block(op, x, tile_rows, first);
    }
  }
}

}  // namespace row_major
}  // namespace
}  // namespace cpu_baseline
