#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ziggs/mask.hpp"
#include "ziggs/tensor.hpp"

namespace ziggs {

/// Where a mask's blocks lie in a sparse operand, which is [batch, live blocks, block, block] with each batch item's
/// blocks in head, row, column order. A block is live if any of its pairs is. Each head is a BSR matrix as it stands.
class BlockLayout {
 public:
  BlockLayout(const Mask& mask, int64_t block);

  [[nodiscard]] int64_t block() const { return block_; }
  [[nodiscard]] int64_t block_rows() const { return block_rows_; }

  /// BSR's row pointers for all the mask's planes in turn: plane p's rows start at entry p * block_rows().
  [[nodiscard]] std::span<const int64_t> row_offsets() const { return row_offsets_; }
  /// BSR's column indices, which `row_offsets` points into.
  [[nodiscard]] std::span<const int32_t> columns() const { return columns_; }

  /// The number of a head's first block within its batch item. `head` may be one past the last.
  [[nodiscard]] int64_t first_block(int64_t item, int64_t head) const;
  /// The number of a live block within its plane.
  [[nodiscard]] int64_t index(int64_t plane, int64_t block_row, int64_t block_column) const;

  /// The operand's shape. Where batch items have masks of their own it has room for the one with the most blocks, and
  /// the others' spare blocks are never read, though SDDMM may zero them.
  [[nodiscard]] Axes shape(int64_t batch, int64_t heads) const;

 private:
  [[nodiscard]] int64_t plane_offset(int64_t plane) const { return row_offsets_[plane * block_rows_]; }

  MaskShape mask_shape_;
  int64_t block_;
  int64_t block_rows_ = 0;
  std::vector<int64_t> row_offsets_{0};
  std::vector<int32_t> columns_;
};

}  // namespace ziggs
