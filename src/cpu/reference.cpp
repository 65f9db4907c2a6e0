#include "cpu/reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/elements.hpp"
#include "support/parallel.hpp"

namespace ziggs {
namespace {

/// The same values in float64, and as the baseline has them.
struct Values {
  std::vector<double> exact;
  std::vector<float> baseline;

  explicit Values(size_t count) : exact(count), baseline(count) {}
};

/// Replaces scores with their softmax, and returns their log-sum-exp.
template <class Real>
Real softmax(std::vector<Real>& scores) {
  if (scores.empty()) return -std::numeric_limits<Real>::infinity();
  const Real maximum = std::ranges::max(scores);
  Real sum = 0;
  for (Real& score : scores) sum += score = std::exp(score - maximum);
  for (Real& score : scores) score /= sum;
  return maximum + std::log(sum);
}

/// One held row, with some of its live keys.
class HeldRow {
 public:
  HeldRow(const Workload& workload, const Operands& operands, RowIndex index, Interval within = {0, INT64_MAX})
      : workload_(workload), operands_(operands), item_(index[0]), head_(index[1]), query_(index[2]) {
    if (query_ >= workload.mask.shape().queries) return;
    for (const Interval live : workload.mask.row(plane(), query_)) {
      for (int64_t key = std::max(live.begin, within.begin); key < std::min(live.end, within.end); ++key) {
        keys_.push_back(key);
      }
    }
  }

  [[nodiscard]] const std::vector<int64_t>& keys() const { return keys_; }

  [[nodiscard]] Values scores() const {
    Values scores(keys_.size());
    if (keys_.empty()) return scores;
    std::vector<float> held(operands_.held.shape[3]);
    std::vector<float> key(held.size());
    read_row(operands_.held, item_, head_, query_, held);
    for (size_t at = 0; at < keys_.size(); ++at) {
      read_row(operands_.keys, item_, kv_head(), keys_[at], key);
      double exact = 0;
      float baseline = 0;
      for (size_t column = 0; column < key.size(); ++column) {
        exact += static_cast<double>(held[column]) * key[column];
        baseline += held[column] * key[column];
      }
      scores.exact[at] = exact * operands_.scale;
      scores.baseline[at] = baseline * operands_.scale;
    }
    return scores;
  }

  [[nodiscard]] Values sparse_elements() const {
    const BlockLayout& blocks = *workload_.blocks;
    const int64_t first =
        operands_.sparse.offset(item_, 0, 0) + blocks.first_block(item_, head_) * blocks.block() * blocks.block();
    Values elements(keys_.size());
    for (size_t at = 0; at < keys_.size(); ++at) {
      elements.baseline[at] =
          read_element(operands_.sparse, first + workload_.sparse_offset(plane(), query_, keys_[at]));
      elements.exact[at] = elements.baseline[at];
    }
    return elements;
  }

  [[nodiscard]] Values weighted_values(const Values& weights) const {
    std::vector<float> value(operands_.values.shape[3]);
    Values sums(value.size());
    for (size_t at = 0; at < keys_.size(); ++at) {
      read_row(operands_.values, item_, kv_head(), keys_[at], value);
      const double exact_weight = weights.exact[at];
      const float baseline_weight = rounded(operands_.values.dtype, weights.baseline[at]);
      for (size_t column = 0; column < value.size(); ++column) {
        sums.exact[column] += exact_weight * value[column];
        sums.baseline[column] += baseline_weight * value[column];
      }
    }
    const float bias = operands_.bias == nullptr ? 0 : read_element({operands_.bias, operands_.values.dtype}, query_);
    for (double& sum : sums.exact) sum += bias;
    for (float& sum : sums.baseline) sum += bias;
    return sums;
  }

 private:
  [[nodiscard]] int64_t plane() const { return workload_.mask.shape().plane(item_, head_); }
  [[nodiscard]] int64_t kv_head() const { return head_ / workload_.goal.problem.head_group(); }

  const Workload& workload_;
  const Operands& operands_;
  int64_t item_;
  int64_t head_;
  int64_t query_;
  std::vector<int64_t> keys_;
};

Values sddmm_row(const Workload& workload, const Operands& operands, RowIndex index) {
  const BlockLayout& blocks = *workload.blocks;
  const int64_t item = index[0];
  const int64_t heads = workload.goal.problem.heads;
  int64_t head = 0;
  while (head < heads && blocks.first_block(item, head + 1) <= index[1]) ++head;
  if (head == heads) return Values(0);

  const auto offsets = blocks.row_offsets().subspan(workload.mask.shape().plane(item, head) * blocks.block_rows(),
                                                    blocks.block_rows() + 1);
  const int64_t number = offsets.front() + index[1] - blocks.first_block(item, head);
  const int64_t block_row = std::ranges::upper_bound(offsets, number) - offsets.begin() - 1;
  const int64_t first_key = blocks.columns()[number] * blocks.block();
  const HeldRow row(workload, operands, {item, head, block_row * blocks.block() + index[2]},
                    {first_key, first_key + blocks.block()});
  const Values scores = row.scores();
  Values result(blocks.block());
  for (size_t at = 0; at < row.keys().size(); ++at) {
    result.exact[row.keys()[at] - first_key] = scores.exact[at];
    result.baseline[row.keys()[at] - first_key] = scores.baseline[at];
  }
  return result;
}

double dot(std::span<const float> left, std::span<const float> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

Values gradient_row(const Workload& workload, const Operands& operands, RowIndex index) {
  const Problem& problem = workload.goal.problem;
  const bool holds_keys = workload.goal.operation == Operation::backward_keys;
  const int64_t head_columns = workload.mask.shape().keys / problem.streamed_heads;
  const int64_t item = index[0];
  std::vector<float> q(problem.head_dim);
  std::vector<float> k(problem.head_dim);
  std::vector<float> v(problem.value_dim);
  std::vector<float> to_out(problem.value_dim);
  // Reads a pair's rows, and returns its query.
  const auto read_pair = [&](int64_t column) {
    const RowIndex query =
        holds_keys ? RowIndex{item, index[1] * problem.streamed_heads + column / head_columns, column % head_columns}
                   : index;
    const int64_t key = holds_keys ? index[2] : column;
    read_row(operands.held, item, query[1], query[2], q);
    read_row(operands.gradients.out, item, query[1], query[2], to_out);
    read_row(operands.keys, item, index[1] / problem.head_group(), key, k);
    read_row(operands.values, item, index[1] / problem.head_group(), key, v);
    return query;
  };
  const HeldRow row(workload, operands, index);
  std::vector<double> weights;
  std::vector<double> changes;
  for (const int64_t column : row.keys()) {
    const auto [same_item, head, query] = read_pair(column);
    weights.push_back(dot(q, k) * operands.scale);
    changes.push_back(dot(to_out, v));
    if (!holds_keys) continue;
    const float total = operands.log_sum_exp[(item * operands.held.shape[1] + head) * operands.held.shape[2] + query];
    weights.back() = std::exp(weights.back() - total);
    changes.back() -= QueryNotes(operands, item, head, query).centre;
  }
  if (!holds_keys) softmax(weights);
  const double centre = holds_keys ? 0 : std::inner_product(weights.begin(), weights.end(), changes.begin(), 0.0);

  Values sums(q.size() + (holds_keys ? v.size() : 0));
  const auto add = [&](size_t first, double weight, float scale, std::span<const float> streamed) {
    const float plain = rounded(problem.dtype, static_cast<float>(weight)) * scale;
    for (size_t column = 0; column < streamed.size(); ++column) {
      sums.exact[first + column] += weight * scale * streamed[column];
      sums.baseline[first + column] += plain * streamed[column];
    }
  };
  for (size_t at = 0; at < weights.size(); ++at) {
    read_pair(row.keys()[at]);
    add(0, weights[at] * (changes[at] - centre), operands.scale, holds_keys ? q : k);
    if (holds_keys) add(q.size(), weights[at], 1, to_out);
  }
  return sums;
}

ReferenceRow reference_row(const Workload& workload, const Operands& operands, RowIndex index) {
  ReferenceRow result{.index = index};
  Values output = [&] {
    if (workload.goal.operation == Operation::sddmm) return sddmm_row(workload, operands, index);
    if (is_backward(workload.goal.operation)) return gradient_row(workload, operands, index);
    const HeldRow row(workload, operands, index);
    if (workload.goal.operation != Operation::attention) return row.weighted_values(row.sparse_elements());
    Values weights = row.scores();
    result.log_sum_exp = softmax(weights.exact);
    softmax(weights.baseline);
    return row.weighted_values(weights);
  }();
  for (float& value : output.baseline) value = rounded(workload.goal.problem.dtype, value);
  result.output = std::move(output.exact);
  result.baseline_error = row_error(result, output.baseline) * (is_backward(workload.goal.operation) ? 1.5 : 1);
  return result;
}

}  // namespace

std::vector<ReferenceRow> reference_rows(const Workload& workload, const Operands& operands,
                                         std::span<const RowIndex> indices) {
  std::vector<ReferenceRow> rows(indices.size());
  parallel_for(rows.size(), [&](size_t row) { rows[row] = reference_row(workload, operands, indices[row]); });
  return rows;
}

double allowed_error(std::span<const ReferenceRow> rows) {
  double baseline = 0;
  for (const ReferenceRow& row : rows) baseline = std::max(baseline, row.baseline_error);
  return 1e-5 + 2 * baseline;
}

double row_error(const ReferenceRow& reference, std::span<const float> output) {
  double largest = 0;
  for (size_t column = 0; column < reference.output.size(); ++column) {
    const double error = std::abs(output[column] - reference.output[column]);
    if (std::isnan(error)) return std::numeric_limits<double>::infinity();
    largest = std::max(largest, error);
  }
  return largest;
}

}  // namespace ziggs
