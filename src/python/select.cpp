// Top-k, block selection and its audit.
#include "ziggs/select.hpp"

#include <algorithm>
#include <tuple>

#include "python/kept_plans.hpp"
#include "ziggs/audit.hpp"
#include "ziggs/topk.hpp"

namespace ziggs {
namespace {

using MaybeCount = std::optional<int64_t>;
/// The fields of SelectionOptions, in order.
using OptionFields = std::tuple<int64_t, std::string, MaybeCount, std::optional<double>, int64_t, int64_t, bool,
                                MaybeCount, bool, MaybeCount, std::optional<double>, bool>;

ScoreType score_type(DLDataType dtype) {
  if (dtype == DLDataType{kDLBfloat, 16, 1}) return ScoreType::bf16;
  if (dtype == DLDataType{kDLFloat, 16, 1}) return ScoreType::fp16;
  if (dtype == dtype_of<float>) return ScoreType::fp32;
  if (dtype == dtype_of<int8_t>) return ScoreType::int8;
  refuse("scores is ", dtype_name(dtype), ", but it must be bfloat16, float16, float32 or int8.");
}

void topk(View scores, int64_t k, MaybeView lengths, bool sorted, MaybeCount steps, View values, View indices) {
  const Call call("scores", scores);
  check_axes("scores", scores, 4);
  ScoreRows rows{call.checked_data("scores", scores), score_type(scores.dtype())};
  std::ranges::copy(scores.shape(), rows.shape.begin());
  std::ranges::copy(scores.strides(), rows.strides.begin());
  TopkArguments arguments{rows, k, sorted, call.array<int64_t>("lengths", lengths, {rows.rows()}),
                          call.data("values", values, scores.dtype(), {rows.rows(), k})};
  arguments.steps = steps;
  if (indices.dtype() == dtype_of<int32_t>) {
    arguments.indices = call.array<int32_t>("indices", indices, {rows.rows(), k});
  } else {
    arguments.indices = call.array<int64_t>("indices", indices, {rows.rows(), k});
  }
  run_plan(kept_plan<TopkPlan>(rows.dtype, call.device()), call, arguments);
}

SelectionOptions options_of(const OptionFields& options) {
  const auto& [block, score, top_k, mass, sinks, local, causal, query_offset, share_heads, shortlist, scale, ahead] =
      options;
  if (score != "mean" && score != "min_max") refuse("score is '", score, "', but it must be 'mean' or 'min_max'.");
  const BlockScore kind = score == "mean" ? BlockScore::mean : BlockScore::min_max;
  return {block, kind, top_k, mass, sinks, local, causal, query_offset, share_heads, shortlist, scale, ahead};
}

Axes blocks_shape(View q, View k, const OptionFields& options) {
  const Call call("q", q);
  return selection_shape(call.tensor("q", q).shape, call.tensor("k", k).shape, options_of(options));
}

bool* blocks_data(const Call& call, const char* name, MaybeView blocks, const Axes& shape) {
  return static_cast<bool*>(call.data(name, blocks, bool_dtype, {shape.begin(), shape.end()}));
}

void select_blocks(View q, View k, const OptionFields& options, View kept) {
  const Axes shape = blocks_shape(q, k, options);
  const Call call("q", q);
  const SelectionArguments arguments{call.tensor("q", q), call.tensor("k", k), blocks_data(call, "kept", kept, shape)};
  run_plan(kept_plan<SelectionPlan>(arguments.q.dtype, call.device()), call, arguments, options_of(options));
}

/// Returns the fields of Audit, in order.
auto audit(View q, View k, View v, const OptionFields& options, MaybeView dropped, View mass) {
  const Axes shape = blocks_shape(q, k, options);
  const Call call("q", q);
  const AuditArguments arguments{call.tensor("q", q), call.tensor("k", k), call.tensor("v", v),
                                 blocks_data(call, "dropped", dropped, shape),
                                 call.array<float>("mass", mass, {shape[0], shape[1], q.size(2)})};
  const Audit found = call.device() == cpu_device
                          ? audit_on_cpu(arguments, options_of(options))
                          : audit_on_gpu(arguments, options_of(options), call.stream(), call.device());
  return std::tuple(found.visible_blocks, found.kept_blocks, found.mean_mass, found.worst_mass, found.worst_query,
                    found.max_error, found.relative_error, std::array{found.bf16.same_rows, found.bf16.overlap},
                    std::array{found.int8.same_rows, found.int8.overlap});
}

}  // namespace

ZIGGS_EXPORT(topk, topk)
ZIGGS_EXPORT(blocks_shape, blocks_shape)
ZIGGS_EXPORT(select_blocks, select_blocks)
ZIGGS_EXPORT(audit, audit)

}  // namespace ziggs
