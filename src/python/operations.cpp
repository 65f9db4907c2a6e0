// The operations that follow a schedule.
#include "python/dynamic.hpp"
#include "python/handle.hpp"
#include "ziggs/attention.hpp"
#include "ziggs/softmax.hpp"
#include "ziggs/sparse.hpp"

namespace ziggs {
namespace {

Problem problem_of(int64_t batch, int64_t heads, int64_t kv_heads, int64_t head_dim, int64_t value_dim,
                   DataType dtype) {
  return {narrow(batch), narrow(heads), narrow(kv_heads), narrow(head_dim), narrow(value_dim), dtype};
}

template <class Arguments>
void run(const Call& call, Planner& planner, const PlanRequest& request, const Arguments& arguments) {
  run_plan(*planner.plan<Plan<Arguments>>(request, call.stream()), call, arguments);
}

/// On a square mask the offset picks the rows. Any other mask was made for its queries' position, and keeps its rows.
std::optional<MaskWindow> window_in_use(const MaskShape& mask, int64_t queries, int64_t keys,
                                        std::optional<int64_t> offset, bool crop) {
  const bool square = mask.queries == mask.keys;
  const int64_t first = square ? offset.value_or(0) : 0;
  if (first == 0 && queries == mask.queries && keys == mask.keys) return std::nullopt;
  const auto mismatch = [&](const auto&... advice) {
    refuse("q has ", queries, " queries and k has ", keys, " keys, but the schedule is for ", mask.queries, " and ",
           mask.keys, ".", advice...);
  };
  if (queries > mask.queries || keys > mask.keys) mismatch(" If a cell of the mask stands for a block, pass block=.");
  if (first < 0 || first > mask.queries - queries) mismatch(" Its queries cannot start at query_offset=", first, ".");
  if (square && queries != keys && !offset) {
    mismatch(" Pass query_offset=0 to align the starts of q and k, or query_offset=", keys - queries,
             " to align their ends.");
  }
  if (!square && offset && queries != mask.queries) mismatch(" query_offset picks rows only from a square mask.");
  if (!crop && !(square && offset)) mismatch(" Pass crop=True for the mask's top-left corner.");
  return MaskWindow{first, queries, keys, crop};
}

/// With `grad_out`, this is the backward pass. Unless `dynamic` is 0, `handle` is a mask, as python/dynamic.hpp says.
void attention(View handle, View q, View k, View v, View out, MaybeView log_sum_exp, MaybeView sink_logits,
               MaybeView query_ranges, MaybeView key_ranges, MaybeView alibi_slopes, MaybeView seed,
               std::optional<double> scale, std::optional<int64_t> query_offset, bool crop, bool strict,
               double soft_cap, double dropout, int64_t dynamic, MaybeView grad_out, MaybeView grad_log_sum_exp,
               MaybeView grad_q, MaybeView grad_k, MaybeView grad_v, MaybeView grad_sinks) {
  const Call call("q", q);
  AttentionArguments arguments{call.tensor("q", q), call.tensor("k", k), call.tensor("v", v), call.tensor("out", out)};
  const auto [batch, heads, queries, head_dim] = arguments.q.shape;
  const int64_t keys = arguments.k.shape[2];
  if (alibi_slopes && !query_offset && queries != keys) {
    refuse("q has ", queries, " queries and k has ", keys, " keys, so ALiBi needs query_offset.");
  }
  const auto ranges = [&, items = batch](const char* name, MaybeView view) {
    return reinterpret_cast<const TokenRange*>(call.array<int32_t>(name, view, {items, 2}));
  };
  arguments.log_sum_exp = call.array<float>("log_sum_exp", log_sum_exp, {batch, heads, queries});
  arguments.scale = scale;
  arguments.options = {.query_ranges = ranges("query_ranges", query_ranges),
                       .key_ranges = ranges("key_ranges", key_ranges),
                       .soft_cap = static_cast<float>(soft_cap),
                       .alibi_slopes = call.array<float>("alibi_slopes", alibi_slopes, {heads}),
                       .sink_logits = call.array<float>("sink_logits", sink_logits, {heads}),
                       .dropout = static_cast<float>(dropout),
                       .seed = reinterpret_cast<const uint64_t*>(call.array<int64_t>("seed", seed, {})),
                       .query_offset = query_offset.value_or(0)};
  Problem problem = problem_of(batch, heads, arguments.k.shape[1], head_dim, arguments.v.shape[3], arguments.q.dtype);
  problem.features = arguments.options.features();
  const auto run_pass = [&, queries = queries](const char* operation, const auto& all) {
    if (dynamic != 0) return run_dynamic(call, handle, dynamic, problem, all, query_offset || queries == keys);
    const auto planner = planner_of(handle);
    const auto window = window_in_use(planner->sizes().shape, queries, keys, query_offset, crop);
    run(call, *planner, {operation, problem, call.device(), strict, window}, all);
  };
  if (!grad_out) return run_pass("attention", arguments);

  if (!grad_q || !grad_k || !grad_v) refuse("the backward pass needs room for the gradients of q, k and v.");
  const char* name = "a gradient";
  const AttentionGradients all{
      call.tensor(name, *grad_out), call.array<float>(name, grad_log_sum_exp, {batch, heads, queries}),
      call.tensor(name, *grad_q),   call.tensor(name, *grad_k),
      call.tensor(name, *grad_v),   call.array<float>(name, grad_sinks, {heads})};
  run_pass("backward", AttentionBackwardArguments{arguments, all});
}

/// Each argument that Python passes costs time, so the usual call has a function of its own.
void plain_attention(View handle, View q, View k, View v, View out, std::optional<double> scale) {
  attention(handle, q, k, v, out, {}, {}, {}, {}, {}, {}, scale, {}, false, false, 0, 0, 0, {}, {}, {}, {}, {}, {});
}

void sddmm(View handle, View left, View right, View out, double scale, bool strict) {
  const Call call("left", left);
  const SddmmArguments arguments{call.tensor("left", left), call.tensor("right", right), call.tensor("out", out),
                                 static_cast<float>(scale)};
  const auto [batch, heads, queries, dim] = arguments.left.shape;
  const Problem problem = problem_of(batch, heads, arguments.right.shape[1], dim, dim, arguments.left.dtype);
  run(call, *planner_of(handle), {"sddmm", problem, call.device(), strict}, arguments);
}

void spmm(View handle, View sparse, View dense, View out, bool transposed, bool strict) {
  const Call call("sparse", sparse);
  const SpmmArguments arguments{call.tensor("sparse", sparse), call.tensor("dense", dense), call.tensor("out", out)};
  const auto [batch, kv_heads, tokens, dim] = arguments.dense.shape;
  const PlanRequest request{transposed ? "spmm-transposed" : "spmm",
                            problem_of(batch, arguments.out.shape[1], kv_heads, dim, dim, arguments.sparse.dtype),
                            call.device(), strict};
  const auto planner = planner_of(handle);
  if (!transposed) return run(call, *planner, request, arguments);
  run(call, *planner, request, TransposedSpmmArguments{arguments.sparse, arguments.dense, arguments.out});
}

void linear(View handle, View x, View weight, MaybeView bias, View out, bool strict) {
  const Call call("x", x);
  LinearArguments arguments{call.tensor("x", x, 2), call.tensor("weight", weight, 3), call.tensor("out", out, 2)};
  arguments.bias = call.data("bias", bias, x.dtype(), {arguments.out.shape[3]});
  const int64_t tokens = arguments.x.shape[2];
  const Problem problem = problem_of(1, 1, 1, tokens, tokens, arguments.x.dtype);
  run(call, *planner_of(handle), {"linear", problem, call.device(), strict}, arguments);
}

/// With `grad_out`, this is the backward pass: `input` is the forward one's result, and `out` the scores' gradient.
void softmax(View handle, View input, MaybeView grad_out, View out, int64_t heads, double scale) {
  const Call call("scores", input);
  const Tensor from = call.tensor("scores", input);
  const Tensor to = call.tensor("out", out);
  const Stream stream = call.stream();
  const PlanRequest request{"softmax", problem_of(from.shape[0], heads, heads, 0, 0, from.dtype), call.device()};
  const auto plan = planner_of(handle)->plan<SoftmaxPlan>(request, stream);
  if (!grad_out) return plan->run({from, to, static_cast<float>(scale)}, stream);
  plan->run_backward({from, call.tensor("a gradient", *grad_out), to, static_cast<float>(scale)}, stream);
}

}  // namespace

ZIGGS_EXPORT(attention, attention)
ZIGGS_EXPORT(plain_attention, plain_attention)
ZIGGS_EXPORT(sddmm, sddmm)
ZIGGS_EXPORT(spmm, spmm)
ZIGGS_EXPORT(linear, linear)
ZIGGS_EXPORT(softmax, softmax)

}  // namespace ziggs
