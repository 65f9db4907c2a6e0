#include "mask/dynamic.hpp"

#include "mask/algebra.hpp"
#include "ops/dynamic_pass.hpp"
#include "support/parallel.hpp"

namespace ziggs {
namespace {

template <class Arguments>
Operands checked_operands(const DynamicProblem& sizes, const DynamicMask& mask, const Arguments& arguments) {
  const Problem& problem = sizes.problem;
  Operands operands = operands_of(arguments);
  const MaskShape lengths{.queries = operands.held.shape[2], .keys = operands.keys.shape[2]};
  check_operands(operands, Arguments::operation, attention_operands(problem, lengths));
  check_dynamic_mask(mask, sizes.block, lengths.queries, lengths.keys, operands.options.query_offset);
  const auto [batch, heads, rows, width] = mask.shape;
  if ((batch != 1 && batch != problem.batch) || (heads != 1 && heads != problem.kv_heads && heads != problem.heads)) {
    refuse("the mask has a batch of ", batch, " and ", heads, " heads, but the tensors have a batch of ", problem.batch,
           " and ", problem.heads, " heads on ", problem.kv_heads, ".");
  }
  if (sizes.shared_mask && !mask.is_shared(problem)) {
    refuse("the mask has ", heads, " heads, but a plan with shared_mask takes at most one for each of the ",
           problem.kv_heads, " key/value heads.");
  }
  return operands;
}

size_t needed_bytes(std::span<const std::shared_ptr<const DynamicPass>> passes, const DynamicMask& mask,
                    const Operands& operands) {
  size_t most = 0;
  for (const auto& pass : passes) most = std::max(most, pass->workspace_bytes(mask, operands));
  return most + notes_workspace_bytes(operands, passes.size());
}

Mask mask_for_heads(const Mask& mask, int heads) {
  if (mask.shape().heads == 1) return mask;
  std::vector<int64_t> chosen(heads);
  for (int head = 0; head < heads; ++head) chosen[head] = head / (heads / mask.shape().heads);
  return select_heads(mask, chosen);
}

}  // namespace

template <class Arguments>
DynamicPlan<Arguments>::DynamicPlan(const DynamicProblem& problem, std::optional<int> device) : problem_(problem) {
  check_dynamic_block(problem.block);
  check_problem(Arguments::operation, problem.problem, {.queries = 1, .keys = 1});
  if (device == cpu_device) return;
  const Device& gpu = open_device(device);
  const std::vector<Operation> passes = passes_of(Arguments::operation);
  if (!problem.kernels.empty() && problem.kernels.size() != passes.size()) {
    refuse(problem.kernels.size(), " kernels were given, but the operation has ", passes.size(), " passes.");
  }
  passes_.resize(passes.size());
  parallel_for(passes.size(), [&](size_t pass) {
    const Goal goal = make_goal(passes[pass], problem.problem, {.queries = 1, .keys = 1}, gpu.target);
    const auto kernel = problem.kernels.empty() ? std::nullopt : std::optional(problem.kernels[pass]);
    passes_[pass] = std::make_shared<const DynamicPass>(gpu, goal, problem.block, problem.shared_mask, kernel);
  });
}

template <class Arguments>
size_t DynamicPlan<Arguments>::workspace_bytes(const DynamicMask& mask, const Arguments& arguments) const {
  return needed_bytes(passes_, mask, checked_operands(problem_, mask, arguments));
}

template <class Arguments>
void DynamicPlan<Arguments>::run(const DynamicMask& mask, const Arguments& arguments, Workspace workspace,
                                 Stream stream) const {
  Operands operands = checked_operands(problem_, mask, arguments);
  if (passes_.empty()) {
    const Mask read =
        to_mask(mask, problem_.block, operands.held.shape[2], operands.keys.shape[2], operands.options.query_offset);
    const Schedule schedule{mask_for_heads(read, problem_.problem.heads)};
    return Plan<Arguments>(schedule, problem_.problem, {.device = cpu_device}).run(arguments, {}, nullptr);
  }
  check_workspace(workspace, needed_bytes(passes_, mask, operands));
  take_notes(operands, workspace, passes_.size());
  for (const auto& pass : passes_) pass->run(mask, operands, workspace, stream);
}

template class DynamicPlan<AttentionArguments>;
template class DynamicPlan<AttentionBackwardArguments>;

}  // namespace ziggs
