#include "tests/support/dense_attention.hpp"

#include <cmath>

#include "cpu/elements.hpp"
#include "cpu/options.hpp"
#include "tests/support/tensor.hpp"

namespace ziggs {
namespace {

/// A tensor's rows, one after another.
template <class Real>
struct Rows {
  Axes shape;
  std::vector<Real> values;

  explicit Rows(const Axes& of_shape) : shape(of_shape), values(shape[0] * shape[1] * shape[2] * shape[3]) {}
  explicit Rows(const ConstTensor& tensor) : Rows(tensor.shape) {
    for_each_row(shape, [&](int64_t item, int64_t head, int64_t token) {
      read_row(tensor, item, head, token, at(item, head, token));
    });
  }
  std::span<Real> at(int64_t item, int64_t head, int64_t token) {
    return std::span(values).subspan(((item * shape[1] + head) * shape[2] + token) * shape[3], shape[3]);
  }
};

template <class Real>
Real dot(std::span<const float> left, std::span<const float> right) {
  Real sum = 0;
  for (size_t at = 0; at < left.size(); ++at) sum += static_cast<Real>(left[at]) * right[at];
  return sum;
}

template <class Real>
void add(std::span<Real> sums, Real weight, std::span<const float> row) {
  for (size_t at = 0; at < sums.size(); ++at) sums[at] += weight * row[at];
}

std::vector<int64_t> live_keys(const Mask& mask, const AttentionOptions& options, int64_t item, int64_t head,
                               int64_t query) {
  std::vector<int64_t> keys;
  if (is_padding(options.query_ranges, item, query)) return keys;
  for (const Interval live : mask.row(mask.shape().plane(item, head), query)) {
    for (int64_t key = live.begin; key < live.end; ++key) {
      if (!is_padding(options.key_ranges, item, key)) keys.push_back(key);
    }
  }
  return keys;
}

template <class Real>
AttentionResults attend(const Mask& mask, const Operands& operands) {
  const AttentionOptions& options = operands.options;
  const auto round = [&](Real value) -> Real {
    return std::is_same_v<Real, double> ? value : rounded(operands.out.dtype, static_cast<float>(value));
  };
  Rows<float> q(operands.held);
  Rows<float> k(operands.keys);
  Rows<float> v(operands.values);
  Rows<float> to_out(operands.gradients.out);
  Rows<Real> out(to_out.shape);
  Rows<Real> to_q(q.shape);
  Rows<Real> to_k(k.shape);
  Rows<Real> to_v(v.shape);
  std::vector<double> to_sinks(q.shape[1]);
  std::vector<double> totals;

  for_each_row(q.shape, [&](int64_t item, int64_t head, int64_t query) {
    const int64_t kv_head = head / (q.shape[1] / k.shape[1]);
    const QueryOptions own(options, item, head, query);
    struct Pair {
      int64_t key;
      Real weight;  // The score at first.
      Real slope;   // Of the score, by the product.
      Real to_weight = 0;
    };
    std::vector<Pair> pairs;
    const bool has_sink = options.sink_logits != nullptr && !is_padding(options.query_ranges, item, query);
    const Real sink = has_sink ? options.sink_logits[head] : -INFINITY;
    Real maximum = sink;
    for (const int64_t key : live_keys(mask, options, item, head, query)) {
      Real score = dot<Real>(q.at(item, head, query), k.at(item, kv_head, key)) * operands.scale;
      const Real capped = options.soft_cap > 0 ? std::tanh(score / options.soft_cap) : 0;
      if (options.soft_cap > 0) score = capped * options.soft_cap;
      if (options.alibi_slopes != nullptr) {
        score -= options.alibi_slopes[head] * static_cast<Real>(std::abs(options.query_offset + query - key));
      }
      pairs.push_back({key, score, (1 - capped * capped) * operands.scale});
      maximum = std::max(maximum, score);
    }
    const float* to_totals = operands.gradients.log_sum_exp;
    Real centre = to_totals == nullptr ? 0 : -to_totals[totals.size()];
    totals.push_back(maximum);
    if (std::isinf(maximum)) return;
    Real sum = std::exp(sink - maximum);
    for (Pair& pair : pairs) sum += pair.weight = std::exp(pair.weight - maximum);
    totals.back() += std::log(sum);
    for (Pair& pair : pairs) {
      pair.weight /= sum;
      const Real kept = own.kept(pair.key);
      add(out.at(item, head, query), round(pair.weight) * kept, v.at(item, kv_head, pair.key));
      add(to_v.at(item, kv_head, pair.key), round(pair.weight) * kept, to_out.at(item, head, query));
      pair.to_weight = round(dot<Real>(to_out.at(item, head, query), v.at(item, kv_head, pair.key)) * kept);
      centre += pair.weight * pair.to_weight;
    }
    to_sinks[head] -= std::exp(sink - maximum) / sum * centre;
    for (const Pair& pair : pairs) {
      const Real to_product = pair.weight * (pair.to_weight - centre) * pair.slope;
      add(to_q.at(item, head, query), to_product, k.at(item, kv_head, pair.key));
      add(to_k.at(item, kv_head, pair.key), to_product, q.at(item, head, query));
    }
  });

  const auto result = [&](const Rows<Real>& rows) {
    std::vector<double> values(rows.values.size());
    std::ranges::transform(rows.values, values.begin(), round);
    return values;
  };
  return {result(out), result(to_q), result(to_k), result(to_v), to_sinks, totals};
}

}  // namespace

AttentionResults exact_attention(const Mask& mask, const Operands& operands) { return attend<double>(mask, operands); }
AttentionResults baseline_attention(const Mask& mask, const Operands& operands) {
  return attend<float>(mask, operands);
}

}  // namespace ziggs
