#include "reorder/compile.hpp"

#include <algorithm>

#include "reorder/arrange.hpp"
#include "schedule/gather.hpp"
#include "ziggs/schedule.hpp"

namespace ziggs {
namespace {

constexpr int64_t most_reordered_tokens = int64_t{1} << 18;

/// Appends the tokens that have no pair, since their results must be written too.
std::vector<uint32_t> completed(const TokenOrder& order, int64_t tokens) {
  std::vector<uint32_t> all(order.begin(), order.end());
  std::vector<bool> named(tokens);
  for (const int64_t token : order) named[token] = true;
  for (uint32_t token = 0; token < tokens; ++token) {
    if (!named[token]) all.push_back(token);
  }
  return all;
}

}  // namespace

std::optional<Reordered> find_reordered(const Workload& workload, const Ordering& ordering) {
  const Mask& mask = workload.user_mask;
  const MaskShape& shape = mask.shape();
  const auto& [operation, problem, target] = workload.goal;
  if (!is_attention(operation) || ordering.kind != OrderKind::learned || problem.features.need_positions() ||
      std::max(shape.queries, shape.keys) > most_reordered_tokens) {
    return std::nullopt;
  }
  const std::optional<Arranged> found = arrange(as_given(mask), false).fullest;
  if (!found) return std::nullopt;
  TokenOrders tokens{completed(found->queries, shape.queries), completed(found->keys, shape.keys)};
  const std::optional<Mask> gathered = gather_tokens(mask, tokens);
  if (!gathered) return std::nullopt;
  return Reordered{std::move(tokens), held_rows_mask(operation, problem, *gathered)};
}

double quick_estimate_us(const Mask& held, const Goal& goal) {
  return rank_recipes(held, goal, OrderKind::greedy, false).front().modelled_us;
}

Compiled compile_workload(const Workload& workload, const Ordering& ordering) {
  const auto estimate = [&](const Mask& held) { return quick_estimate_us(held, workload.goal); };
  std::optional<Reordered> other = find_reordered(workload, ordering);
  if (!other || !reordering_pays(estimate(other->held), estimate(workload.mask))) {
    return compile_program(workload.mask, workload.goal, ordering);
  }
  Compiled compiled = compile_program(other->held, workload.goal, ordering);
  compiled.program.tokens = std::move(other->tokens);
  return compiled;
}

Schedule compile(const Mask& mask, const Problem& problem, const CompileOptions& options) {
  Schedule schedule{.mask = mask, .cell_tokens = options.cell_tokens, .programs = {}};
  for (const Operation pass : passes_of(options.operation)) {
    const Workload workload(pass, mask, options.cell_tokens, problem, find_target(options.gpu, options.smem_bytes));
    schedule.programs.push_back(compile_workload(workload, {.kind = options.order, .seed = options.seed}).program);
  }
  return schedule;
}

}  // namespace ziggs
