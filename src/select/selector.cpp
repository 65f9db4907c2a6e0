#include "select/selector.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "cpu/arguments.hpp"
#include "select/rank.hpp"
#include "support/parallel.hpp"

namespace ziggs {
namespace {

/// The `count` best of `columns`, which ascend so that the lowest wins a tie.
std::vector<int64_t> best_columns(std::span<const int64_t> columns, std::span<const float> scores, int64_t count,
                                  bool sorted) {
  std::vector<Rank> ranks(columns.size());
  std::ranges::transform(columns, ranks.begin(), [&](int64_t column) { return rank_of(scores[column]); });
  std::vector<int64_t> best = best_indices(ranks, count, sorted);
  for (int64_t& index : best) index = columns[index];
  return best;
}

/// log(exp(left) + exp(right)), or NaN if either is.
double log_add(double left, double right) {
  if (left == right) return left + std::numbers::ln2;
  return std::max(left, right) + std::log1p(std::exp(-std::abs(left - right)));
}

}  // namespace

BlockSelector::BlockSelector(const SelectionGrid& grid, const ConstTensor& q, const ConstTensor& k,
                             ScorePrecision precision)
    : grid_(grid), q_(q), kv_heads_(k.shape[1]), precision_(precision) {
  check_tensor("q", q, q.shape, q.dtype);
  check_tensor("k", k, k.shape, q.dtype);
  const int64_t columns = grid.shape()[3];
  const int64_t scored = grid.row(grid.rows() - 1).scored;
  keys_.resize(k.shape[0] * kv_heads_ * columns);
  if (grid.options().shortlist) int8_keys_.resize(keys_.size());
  parallel_for(keys_.size(), [&](int64_t at) {
    if (at % columns >= scored) return;
    const TokenBlock block{k, at / columns / kv_heads_, at / columns % kv_heads_, grid.keys(at % columns)};
    const BlockSummary summary = summarise_keys(block, grid.options().score);
    keys_[at] = in_precision(summary, precision);
    if (grid.options().shortlist) int8_keys_[at] = in_precision(summary, ScorePrecision::int8);
  });
}

std::vector<bool> BlockSelector::choose(const BlockRow& row) const {
  const SelectionOptions& options = grid_.options();
  std::vector<bool> kept(grid_.shape()[3]);
  std::vector<int64_t> forced;
  std::vector<int64_t> candidates;
  for (int64_t column = 0; column < row.visible; ++column) {
    kept[column] = row.is_forced(column);
    if (column < row.scored) (kept[column] ? forced : candidates).push_back(column);
  }

  HeadScores head_scores(grid_.sharing_heads(), std::vector<float>(row.scored));
  score(row, forced, precision_, head_scores);
  if (options.shortlist) {
    // Blocks that miss the shortlist keep their 8-bit scores, so that they still count in the softmax's sum.
    score(row, candidates, ScorePrecision::int8, head_scores);
    candidates = best_columns(candidates, combined(head_scores), *options.shortlist - row.forced(), false);
  }
  score(row, candidates, precision_, head_scores);
  const std::vector<float> scores = combined(head_scores);
  const auto best = best_columns(candidates, scores, options.top_k.value_or(row.visible) - row.forced(), true);

  const std::vector<double> weights = log_weights(scores);
  const auto share = [&](int64_t column) { return keys_in(column) * std::exp(weights[column]); };
  const double wanted = options.mass.value_or(1);
  double mass = 0;
  for (const int64_t column : forced) mass += share(column);
  for (const int64_t column : best) {
    // Rounding could reach a mass of 1 before the last block.
    if (wanted < 1 && mass >= wanted) break;
    kept[column] = true;
    mass += share(column);
  }
  return kept;
}

void BlockSelector::score(const BlockRow& row, std::span<const int64_t> columns, ScorePrecision precision,
                          HeadScores& scores) const {
  const auto& keys = precision == precision_ ? keys_ : int8_keys_;
  const int64_t first = (row.item * kv_heads_ + row.kv_head) * grid_.shape()[3];
  Interval pooled = row.queries;
  grid_.rule().pool(pooled.begin, pooled.end);
  for (int64_t head = 0; head < std::ssize(scores); ++head) {
    const TokenBlock block{q_, row.item, row.first_head + head, pooled};
    const BlockSummary queries =
        in_precision(summarise_queries(block, grid_.options().score, grid_.scale()), precision);
    for (const int64_t column : columns) scores[head][column] = block_score(queries, keys[first + column], precision);
  }
}

// Heads add their softmaxes and not their scores, so that a block that one head needs is not outvoted by how little
// the others want it.
std::vector<float> BlockSelector::combined(const HeadScores& scores) const {
  if (scores.size() == 1) return scores.front();
  std::vector<double> sums(scores.front().size(), -INFINITY);
  for (const std::vector<float>& head : scores) std::ranges::transform(sums, log_weights(head), sums.begin(), log_add);
  return {sums.begin(), sums.end()};
}

std::vector<double> BlockSelector::log_weights(std::span<const float> scores) const {
  // A score that is not finite stays out of the sum, where it would erase the order of all the others.
  double highest = std::numeric_limits<float>::lowest();
  for (const double score : scores) highest = std::isfinite(score) ? std::max(highest, score) : highest;
  double sum = 0;
  for (int64_t column = 0; column < std::ssize(scores); ++column) {
    if (std::isfinite(scores[column])) sum += keys_in(column) * std::exp(scores[column] - highest);
  }
  const double log_sum = std::log(sum);
  std::vector<double> weights(scores.size());
  std::ranges::transform(scores, weights.begin(), [&](double score) { return score - highest - log_sum; });
  return weights;
}

double BlockSelector::keys_in(int64_t column) const {
  const Interval keys = grid_.keys(column);
  return static_cast<double>(keys.end - keys.begin);
}

}  // namespace ziggs
