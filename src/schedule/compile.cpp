#include "schedule/compile.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "schedule/balance.hpp"
#include "schedule/group.hpp"
#include "schedule/learn.hpp"
#include "schedule/pools.hpp"
#include "schedule/simulate.hpp"
#include "schedule/workload.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"
#include "target/configs.hpp"
#include "ziggs/schedule.hpp"

namespace ziggs {
namespace {

/// The groups of each sheet, and which of `orders` each one takes.
struct Plan {
  std::vector<std::vector<Group>> sheets;
  std::vector<size_t> order_of_group;  ///< Counted over all sheets.
  std::vector<TimedOrder> orders;
};

using Timer = std::function<double()>;

void check_recipe(const Recipe& recipe, const Goal& goal) {
  if (const auto reason = why_illegal(goal.operation, recipe.kernel, goal.problem, goal.target)) {
    refuse("the kernel ", describe(recipe.kernel), " cannot run: ", *reason, ".");
  }
  if (recipe.unit < least_unit(goal.operation, recipe.kernel) || recipe.unit > 128 ||
      !std::has_single_bit<unsigned>(recipe.unit) || recipe.pooled_heads < 1 ||
      recipe.pooled_heads > max_pooled_heads || goal.problem.head_group() % recipe.pooled_heads != 0 ||
      recipe.group_jobs < 1 || recipe.group_jobs > max_task_jobs || recipe.split_columns < 0) {
    refuse("the recipe's unit, pooled heads, jobs or split are out of range.");
  }
}

std::vector<SheetWork> sheet_work(const Plan& plan, const Recipe& recipe) {
  std::vector<SheetWork> sheets;
  auto order = plan.order_of_group.begin();
  for (const std::vector<Group>& groups : plan.sheets) {
    SheetWork& work = sheets.emplace_back();
    for (const Group& group : groups) {
      work.task_cycles.push_back(plan.orders[*order++].cycles);
      for (const auto& segments : group.bundles) {
        work.partial_tokens += std::ranges::count_if(segments, is_split) * recipe.row_tokens();
      }
    }
  }
  return sheets;
}

std::vector<Sheet> make_sheets(Plan plan) {
  std::vector<Sheet> sheets;
  auto order = plan.order_of_group.begin();
  for (std::vector<Group>& groups : plan.sheets) {
    Sheet& sheet = sheets.emplace_back();
    for (Group& group : groups) sheet.tasks.push_back(make_task(std::move(group), plan.orders[*order++].order));
  }
  return sheets;
}

void order_plainly(Plan& plan, const Costs& costs, bool shared) {
  std::vector<const Group*> groups;
  for (const std::vector<Group>& sheet : plan.sheets) {
    for (const Group& group : sheet) {
      plan.order_of_group.push_back(groups.size());
      groups.push_back(&group);
    }
  }
  plan.orders.resize(groups.size());
  parallel_for(groups.size(), [&](size_t at) {
    plan.orders[at] = timed(plain_order(groups[at]->demand, groups[at]->columns, costs, shared), costs);
  });
}

std::optional<TimedOrder> look_up(const Digest& key, const Demand& demand, const Costs& costs,
                                  const Ordering& ordering) {
  std::optional<TimedOrder> best;
  for (const OrderTable* table : {ordering.table, ordering.trial_weights == nullptr ? &shipped_table() : nullptr}) {
    auto found = table != nullptr ? table->find(key, demand, costs) : std::nullopt;
    if (!found || (ordering.kind == OrderKind::learned && !found->learned)) continue;
    if (!best || found->cycles < best->cycles) best = std::move(found);
  }
  return best;
}

/// Replaces the greedy orders at `misses`. Shorter tasks can still balance worse, and then the greedy orders stay.
void learn_misses(Plan& plan, std::span<const size_t> misses, std::span<const Demand* const> demands,
                  const Costs& costs, const Ordering& ordering, const Timer& launch_time) {
  std::vector<Lesson> lessons;
  for (const size_t at : misses) lessons.push_back({demands[at], costs, plan.orders[at]});
  learn_orders(lessons, ordering.trial_weights == nullptr ? shipped_weights() : *ordering.trial_weights, {},
               ordering.seed);
  const auto swap_orders = [&] {
    for (size_t miss = 0; miss < misses.size(); ++miss) std::swap(plan.orders[misses[miss]], lessons[miss].best);
  };
  const double greedy_us = launch_time();
  swap_orders();
  if (launch_time() > greedy_us) swap_orders();
  for (const size_t at : misses) plan.orders[at].learned = true;
}

/// Orders each distinct demand once: from a table if one has it, and otherwise as `ordering` says.
void order_by_search(Plan& plan, const Costs& costs, const Ordering& ordering, const Timer& launch_time,
                     Compiled& compiled) {
  std::map<Digest, size_t> known;
  std::vector<Digest> keys;
  std::vector<const Demand*> demands;
  for (const std::vector<Group>& sheet : plan.sheets) {
    for (const Group& group : sheet) {
      const auto [entry, added] = known.try_emplace(OrderTable::key(group.demand, costs), known.size());
      plan.order_of_group.push_back(entry->second);
      if (!added) continue;
      keys.push_back(entry->first);
      demands.push_back(&group.demand);
    }
  }
  plan.orders.resize(keys.size());
  std::vector<size_t> misses(keys.size());
  parallel_for(keys.size(), [&](size_t at) {
    std::optional<TimedOrder> found = look_up(keys[at], *demands[at], costs, ordering);
    misses[at] = found ? SIZE_MAX : at;
    plan.orders[at] = found ? std::move(*found) : timed(greedy_order(*demands[at], costs), costs);
  });
  compiled.table_hits = static_cast<int64_t>(std::erase(misses, SIZE_MAX));
  compiled.table_misses = std::ssize(misses);
  if (ordering.kind == OrderKind::learned) learn_misses(plan, misses, demands, costs, ordering, launch_time);
  for (size_t at = 0; at < keys.size(); ++at) compiled.orders.insert(keys[at], plan.orders[at]);
}

}  // namespace

Compiled compile_recipe(const Mask& mask, const Goal& goal, const Recipe& recipe, const Ordering& ordering) {
  check_problem(goal.operation, goal.problem, mask.shape());
  check_recipe(recipe, goal);
  check_size(mask, recipe);
  const Costs costs = model_costs(goal, recipe);

  Compiled compiled;
  Program& program = compiled.program;
  program.operation = goal.operation;
  program.problem = goal.problem;
  program.gpu = goal.target.name;
  program.recipe = recipe;
  program.order = ordering.kind;
  program.sheet_of_pool = number_equal_pools(mask, recipe.pooled_heads);

  Plan plan{.sheets = group_sheets(mask, program.sheet_of_pool, recipe), .order_of_group = {}, .orders = {}};
  const Timer launch_time = [&] {
    return modelled_us(sheet_work(plan, recipe), program.sheet_of_pool, recipe.pooled_heads,
                       launch_work(mask, goal, recipe), goal);
  };
  if (is_plain(ordering.kind)) {
    order_plainly(plan, costs, ordering.kind == OrderKind::row_major);
  } else {
    order_by_search(plan, costs, ordering, launch_time, compiled);
  }
  program.microseconds = launch_time();
  program.sheets = make_sheets(std::move(plan));
  return compiled;
}

Compiled compile_program(const Mask& mask, const Goal& goal, const Ordering& ordering) {
  const Recipe recipe = rank_recipes(mask, goal, ordering.kind, false).front().recipe;
  // The slices of a linear layer's input that are under way overflow the L2, which the model does not see. Tasks that
  // all sweep their columns upward read each line at about the same time.
  const bool sweeps = goal.operation == Operation::linear && !is_plain(ordering.kind);
  return compile_recipe(mask, goal, recipe, sweeps ? Ordering{.kind = OrderKind::row_major} : ordering);
}

}  // namespace ziggs
