#pragma once

#include <cstdint>

#include "kernels/select/reach.h"
#include "ziggs/select.hpp"

namespace ziggs {

/// Throws InputError unless it is unset, or above 0 and at most 1.
void check_mass(std::optional<double> mass);

/// One block of queries, for the neighbouring heads that share a selection.
struct BlockRow : Reach {
  int64_t item = 0;
  int64_t first_head = 0;
  int64_t kv_head = 0;
  int64_t index = 0;
  Interval queries;
};

/// All that shapes and options settle about a selection before any element is read.
class SelectionGrid {
 public:
  /// Throws InputError unless the shapes and the options fit each other.
  SelectionGrid(const Axes& q_shape, const Axes& k_shape, const SelectionOptions& options);

  [[nodiscard]] const SelectionOptions& options() const { return options_; }
  /// [batch, heads, query blocks, key blocks]
  [[nodiscard]] const Axes& shape() const { return shape_; }
  [[nodiscard]] float scale() const { return *options_.scale; }
  [[nodiscard]] int64_t query_offset() const { return options_.query_offset.value_or(0); }
  [[nodiscard]] ReachRule rule() const {
    return {options_.block, options_.sink_blocks, options_.local_blocks, options_.causal,
            options_.causal && !options_.look_ahead};
  }
  /// How many heads share a selection.
  [[nodiscard]] int64_t sharing_heads() const { return options_.share_heads ? head_group_ : 1; }

  [[nodiscard]] int64_t rows() const { return shape_[0] * shape_[1] / sharing_heads() * shape_[2]; }
  /// Rows are numbered in batch, head, query order.
  [[nodiscard]] BlockRow row(int64_t number) const;
  /// The same heads with other queries, which may be more than a block.
  [[nodiscard]] BlockRow row(int64_t number, Interval queries) const;
  [[nodiscard]] Interval keys(int64_t column) const;
  /// Where one head's row starts in a contiguous array of the grid's shape.
  [[nodiscard]] int64_t offset(const BlockRow& row, int64_t head) const {
    return ((row.item * shape_[1] + head) * shape_[2] + row.index) * shape_[3];
  }

 private:
  void check_budgets() const;

  SelectionOptions options_;
  int64_t queries_;
  int64_t keys_;
  int64_t head_group_ = 1;
  Axes shape_{};
};

}  // namespace ziggs
