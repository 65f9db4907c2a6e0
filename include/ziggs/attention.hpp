#pragma once

#include <cstdint>
#include <optional>

#include "ziggs/plan.hpp"

namespace ziggs {

/// The tokens of a batch item that are not padding: from `begin` up to but not including `end`.
struct TokenRange {
  int32_t begin = 0;
  int32_t end = INT32_MAX;
};

/// What a model may add to plain attention. Arrays are contiguous, lie where the tensors do, and may be null.
struct AttentionOptions {
  const TokenRange* query_ranges = nullptr;  ///< [batch]. Other queries attend nothing, and may hold NaN.
  const TokenRange* key_ranges = nullptr;    ///< [batch]. Other keys are never attended, and may hold NaN.
  float soft_cap = 0;                        ///< Above 0, a scaled score s becomes soft_cap * tanh(s / soft_cap).
  const float* alibi_slopes = nullptr;  ///< [heads]. A capped score loses its slope times the distance of its tokens.
  /// [heads]. Each is one more score for every query, whose value is 0. It counts in the log-sum-exp.
  const float* sink_logits = nullptr;
  float dropout = 0;               ///< The share of weights to drop, from 0 to below 1.
  const uint64_t* seed = nullptr;  ///< One value. With a pair's item, head and positions, it decides the pair's fate.
  int64_t query_offset = 0;        ///< The key position of the first query, for ALiBi and dropout.

  /// What the problem of a GPU's plan must say. A plan with `padding` also serves runs that have none.
  [[nodiscard]] AttentionFeatures features() const {
    return {query_ranges != nullptr || key_ranges != nullptr, soft_cap != 0, alibi_slopes != nullptr,
            sink_logits != nullptr, dropout != 0};
  }
};

struct AttentionArguments {
  static constexpr Operation operation = Operation::attention;
  ConstTensor q;  ///< [batch, heads, queries, head dim]
  ConstTensor k;  ///< [batch, key/value heads, keys, head dim]
  ConstTensor v;  ///< [batch, key/value heads, keys, value dim]
  Tensor out;     ///< [batch, heads, queries, value dim]
  /// Contiguous [batch, heads, queries], in natural-log units. It may be null.
  float* log_sum_exp = nullptr;
  std::optional<float> scale;  ///< One over the square root of the head dim, if unset.
  AttentionOptions options;
};

/// The gradients of a loss. Each has the shape and the dtype of what it is the gradient of.
struct AttentionGradients {
  ConstTensor out;
  const float* log_sum_exp = nullptr;  ///< Null if the loss does not use it.
  Tensor q;
  Tensor k;
  Tensor v;
  float* sink_logits = nullptr;  ///< It may be null.
};

struct AttentionBackwardArguments {
  static constexpr Operation operation = Operation::backward_queries;
  AttentionArguments forward;  ///< As a forward run left them, with the log-sum-exp. They are only read.
  AttentionGradients gradients;
};

using AttentionPlan = Plan<AttentionArguments>;
using AttentionBackwardPlan = Plan<AttentionBackwardArguments>;

}  // namespace ziggs
