#include "select/compare.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/elements.hpp"

namespace ziggs {
namespace {

using Rows = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The most queries whose scores exist at once, so that a huge block does not square the memory.
constexpr int64_t tile_queries = 64;

Rows read_rows(const ConstTensor& tensor, int64_t item, int64_t head, Interval tokens) {
  Rows rows(tokens.end - tokens.begin, tensor.shape[3]);
  std::vector<float> row(tensor.shape[3]);
  for (int64_t at = 0; at < rows.rows(); ++at) {
    read_row(tensor, item, head, tokens.begin + at, row);
    std::ranges::copy(row, &rows(at, 0));
  }
  return rows;
}

/// One query's attention over the keys so far, with weights relative to the highest score.
struct PartialAttention {
  double highest = std::numeric_limits<double>::lowest();
  double weight = 0;
  Eigen::RowVectorXd sum;

  void raise_to(double score) {
    if (!(score > highest)) return;
    const double factor = std::exp(highest - score);
    weight *= factor;
    sum *= factor;
    highest = score;
  }

  /// Takes the first keys of a block, one for each score.
  void add(Eigen::RowVectorXd scores, const Rows& values) {
    raise_to(scores.maxCoeff());
    for (double& score : scores) score = std::exp(score - highest);
    weight += scores.sum();
    sum.noalias() += scores * values.topRows(scores.size());
  }
};

QueryComparison compare(int64_t query, double mass, const Eigen::RowVectorXd& sparse, const Eigen::RowVectorXd& dense) {
  const Eigen::RowVectorXd error = (sparse - dense).cwiseAbs();
  return {query, mass, error.maxCoeff<Eigen::PropagateNaN>(), error.squaredNorm(), dense.squaredNorm()};
}

// The two have maxima of their own, since the kept weights may all underflow beside a dropped one.
QueryComparison compare(int64_t query, PartialAttention kept, PartialAttention dropped) {
  Eigen::RowVectorXd sparse = kept.sum;
  if (kept.weight != 0) sparse /= kept.weight;
  kept.raise_to(dropped.highest);
  dropped.raise_to(kept.highest);
  const double weight = kept.weight + dropped.weight;
  return compare(query, kept.weight / weight, sparse, (kept.sum + dropped.sum) / weight);
}

}  // namespace

std::vector<QueryComparison> compare_with_dense(const AuditArguments& arguments, const SelectionGrid& grid,
                                                const BlockRow& row, int64_t head, const std::vector<bool>& kept) {
  const auto seen_keys = [&](int64_t query, int64_t column) {
    Interval keys = grid.keys(column);
    if (grid.options().causal) keys.end = std::clamp(grid.query_offset() + query + 1, keys.begin, keys.end);
    return keys;
  };
  std::vector<QueryComparison> comparisons;
  for (int64_t first = row.queries.begin; first < row.queries.end; first += tile_queries) {
    const int64_t count = std::min(tile_queries, row.queries.end - first);
    const Rows queries = read_rows(arguments.q, row.item, head, {first, first + count}) * grid.scale();
    std::vector<PartialAttention> over_kept(count, {.sum = Eigen::RowVectorXd::Zero(arguments.v.shape[3])});
    std::vector<PartialAttention> over_dropped = over_kept;
    for (int64_t column = 0; column < row.visible; ++column) {
      const Interval keys = seen_keys(first + count - 1, column);
      const Rows scores = queries * read_rows(arguments.k, row.item, row.kv_head, keys).transpose();
      const Rows values = read_rows(arguments.v, row.item, row.kv_head, keys);
      for (int64_t at = 0; at < count; ++at) {
        const int64_t seen = seen_keys(first + at, column).end - keys.begin;
        if (seen > 0) (kept[column] ? over_kept : over_dropped)[at].add(scores.row(at).head(seen), values);
      }
    }
    for (int64_t at = 0; at < count; ++at) {
      if (seen_keys(first + at, 0).end > 0) comparisons.push_back(compare(first + at, over_kept[at], over_dropped[at]));
    }
  }
  return comparisons;
}

std::vector<QueryComparison> compare_results(const AttentionResults& sparse, const AttentionResults& dense,
                                             const SelectionGrid& grid, const BlockRow& row, int64_t head) {
  const int64_t first = (row.item * dense.out.shape[1] + head) * dense.out.shape[2];
  std::vector<QueryComparison> comparisons;
  for (int64_t query = row.queries.begin; query < row.queries.end; ++query) {
    if (grid.options().causal && grid.query_offset() + query < 0) continue;
    const auto out = [&](const AttentionResults& of) { return read_rows(of.out, row.item, head, {query, query + 1}); };
    const double log_mass = double{sparse.log_sum_exp[first + query]} - dense.log_sum_exp[first + query];
    // Rounding may put a mass above 1. A NaN passes.
    comparisons.push_back(compare(query, std::exp(std::min(log_mass, 0.0)), out(sparse), out(dense)));
  }
  return comparisons;
}

}  // namespace ziggs
