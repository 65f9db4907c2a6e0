#include "python/dynamic.hpp"

#include <algorithm>

#include "io/choices.hpp"
#include "python/handle.hpp"
#include "python/tuning.hpp"
#include "ziggs/tuning.hpp"

namespace ziggs {

static bool operator<(const DynamicProblem& left, const DynamicProblem& right) {
  const auto key = [](const DynamicProblem& of) {
    const auto& [batch, heads, kv_heads, head_dim, value_dim, dtype, with, streamed_heads] = of.problem;
    return std::tuple(of.block, of.shared_mask, batch, heads, kv_heads, head_dim, value_dim, dtype, with.padding,
                      with.soft_cap, with.alibi, with.sinks, with.dropout);
  };
  return key(left) < key(right);
}

namespace {

int block_of(int64_t code) { return narrow(code / 8); }

DynamicMask mask_of(const Call& call, View view, int64_t code) {
  DynamicMask mask{.form = static_cast<MaskForm>(code % 4), .causal = code / 4 % 2 != 0};
  check_axes("the mask", view, 4);
  std::ranges::copy(view.shape(), mask.shape.begin());
  mask.data = call.data("the mask", view, mask.form == MaskForm::blocks ? bool_dtype : dtype_of<int32_t>, mask.shape);
  return mask;
}

ffi::Tensor from_dynamic(View view, int64_t code, int64_t queries, int64_t keys, int64_t query_offset) {
  const Call call("the mask", view);
  if (call.device() != cpu_device) refuse("the mask must be on the CPU.");
  const DynamicMask mask = mask_of(call, view, code);
  return make_handle({to_mask(mask, block_of(code), queries, keys, query_offset),
                      mask.form == MaskForm::documents ? 1 : block_of(code)});
}

template <class Arguments>
DynamicPlan<Arguments> plan_dynamic(const DynamicProblem& problem, int device, const std::filesystem::path& tuning) {
  return DynamicPlan<Arguments>(with_tuning(problem, Arguments::operation, tuning, device), device);
}

void use_tuning(const std::string& path) {
  if (!path.empty()) check_choices(path);
  current_tuning() = new std::filesystem::path(path);
}

}  // namespace

template <class Arguments>
void run_dynamic(const Call& call, View mask, int64_t code, const Problem& problem, const Arguments& arguments,
                 bool aligned) {
  const DynamicMask dynamic = mask_of(call, mask, code);
  if (dynamic.causal && !aligned) refuse("q and k differ in length, so a causal mask needs query_offset.");
  const DynamicProblem sizes{.problem = problem, .block = block_of(code), .shared_mask = dynamic.is_shared(problem)};
  run_plan(kept_tuned_plan<plan_dynamic<Arguments>>(sizes, call.device()), call, dynamic, arguments);
}

template void run_dynamic(const Call&, View, int64_t, const Problem&, const AttentionArguments&, bool);
template void run_dynamic(const Call&, View, int64_t, const Problem&, const AttentionBackwardArguments&, bool);

ZIGGS_EXPORT(from_dynamic, from_dynamic)
ZIGGS_EXPORT(use_tuning, use_tuning)

}  // namespace ziggs
