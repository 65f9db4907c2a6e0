#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "select/grid.hpp"
#include "select/summary.hpp"

namespace ziggs {

/// Holds the summaries of all keys, and chooses the blocks of one row at a time. Threads may share it.
class BlockSelector {
 public:
  /// The tensors have the grid's shapes, and q outlives this. `precision` is that of the final ranking.
  BlockSelector(const SelectionGrid& grid, const ConstTensor& q, const ConstTensor& k,
                ScorePrecision precision = ScorePrecision::fp32);
  /// With the keys' summaries given, for options that have no shortlist.
  BlockSelector(const SelectionGrid& grid, const ConstTensor& q, int64_t kv_heads, std::vector<BlockSummary> keys)
      : grid_(grid), q_(q), kv_heads_(kv_heads), precision_(ScorePrecision::fp32), keys_(std::move(keys)) {}

  /// Whether the row keeps each block of keys.
  [[nodiscard]] std::vector<bool> choose(const BlockRow& row) const;

 private:
  /// A score for each block that the row may read, for each of its heads.
  using HeadScores = std::vector<std::vector<float>>;

  /// Scores the blocks that `columns` names, and leaves the others' scores as they are.
  void score(const BlockRow& row, std::span<const int64_t> columns, ScorePrecision precision, HeadScores& scores) const;
  [[nodiscard]] std::vector<float> combined(const HeadScores& scores) const;
  /// The log of each key's weight in a softmax in which every key has its block's score.
  [[nodiscard]] std::vector<double> log_weights(std::span<const float> scores) const;
  [[nodiscard]] double keys_in(int64_t column) const;

  SelectionGrid grid_;
  ConstTensor q_;
  int64_t kv_heads_;
  ScorePrecision precision_;
  /// [batch, key/value heads, key blocks], in the final ranking's precision and in the shortlist's.
  std::vector<BlockSummary> keys_;
  std::vector<BlockSummary> int8_keys_;
};

}  // namespace ziggs
