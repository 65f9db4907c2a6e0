#include "ops/attention.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/dropout.h"

namespace ziggs {
namespace {

/// Below this a scale changes no weight by as much as its rounding, and the kernel's stand-in for minus infinity would
/// stop being one.
constexpr float least_scale = 1e-25F;

/// The error bound is a multiple of a baseline's largest error. With this few rows that can be small by luck, and
/// the launches take the time anyway, so backward does without the two roundings that the baseline lacks.
constexpr int64_t most_precise_rows = 1024;

int64_t count_rows(const ConstTensor& tensor) { return tensor.shape[0] * tensor.shape[1] * tensor.shape[2]; }

const Range* ranges_of(const TokenRange* ranges) {
  static_assert(sizeof(Range) == sizeof(TokenRange));
  return reinterpret_cast<const Range*>(ranges);
}

}  // namespace

void set_attention_options(ProgramParameters& parameters, const Operands& operands, const KernelShape& shape) {
  constexpr double log2_e = std::numbers::log2e;
  const AttentionOptions& options = operands.options;
  const bool holds_keys = shape.step == StepKind::key_gradients;
  const float scale = operands.scale;
  const float kept_factor = 1 / (1 - options.dropout);
  parameters.feed.streamed_ranges = ranges_of(holds_keys ? options.query_ranges : options.key_ranges);
  parameters.options = {
      .held_ranges = ranges_of(holds_keys ? options.key_ranges : options.query_ranges),
      .alibi_slopes = options.alibi_slopes,
      .sink_logits = options.sink_logits,
      .seed = reinterpret_cast<const u64*>(options.seed),
      .query_offset = static_cast<int>(options.query_offset),
      .dropout_threshold = dropout_threshold(options.dropout),
      .kept_factor = kept_factor,
      .product_scale = options.soft_cap > 0 ? scale / options.soft_cap : static_cast<float>(scale * log2_e),
      .cap_log2 = static_cast<float>(options.soft_cap * log2_e),
      .precise = shape.element_bytes == 2 &&
                 std::min(count_rows(operands.held), count_rows(operands.keys)) <= most_precise_rows};

  // Scores that the options change reach the softmax already scaled.
  const bool scaled = shape.features.change_scores();
  Output& output = parameters.output;
  output.scale_sign = scaled || scale >= least_scale ? 1 : scale <= -least_scale ? -1 : 0;
  output.scale_log2 = scaled || output.scale_sign == 0 ? 1 : std::abs(parameters.options.product_scale);
  output.key_factor = scale;
  output.factor = kept_factor;
}

}  // namespace ziggs
