#include "schedule/compile.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "schedule/balance.hpp"
#include "schedule/group.hpp"
#include "schedule/learn.hpp"
#include "schedule/pools.hpp"
#include "schedule/regroup.hpp"
#include "schedule/simulate.hpp"
#include "schedule/workload.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"
#include "target/configs.hpp"
#include "ziggs/schedule.hpp"

namespace ziggs {
namespace {

// Bounds on the search for a lineup. Its recipes have at most `searched_blocks` live blocks in all.
constexpr size_t searched_recipes = 8;
constexpr int64_t searched_blocks = int64_t{1} << 22;
constexpr int64_t short_regrouping = 20'000'000;
constexpr int64_t middle_regrouping = 60'000'000;
constexpr int64_t long_regrouping = 300'000'000;
constexpr std::array short_weights{1.0, 1.4, 2.5, 8.0};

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
  if (recipe.unit < least_unit(goal.operation, recipe.kernel) || recipe.unit > largest_unit ||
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

std::vector<const OrderTable*> tables_of(const Ordering& ordering) {
  std::vector tables{ordering.table, ordering.trial_weights == nullptr ? &shipped_table() : nullptr};
  std::erase(tables, nullptr);
  return tables;
}

std::optional<TimedOrder> look_up(const Digest& key, const Demand& demand, const Costs& costs,
                                  const Ordering& ordering) {
  std::optional<TimedOrder> best;
  for (const OrderTable* table : tables_of(ordering)) {
    auto found = table->find(key, demand, costs);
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

/// Covers what a lineup's time depends on. `recipes` are those that the search starts from.
Digest lineup_key(const Mask& mask, const Goal& goal, std::span<const Recipe> recipes) {
  const Problem& problem = goal.problem;
  Digest key = digest(std::array{mask.shape()},
                      digest(std::array{problem.batch, problem.heads, problem.kv_heads, goal.target.multiprocessors}));
  for (int64_t plane = 0; plane < mask.shape().planes(); ++plane) key = digest(mask.strip_ids(plane), key);
  for (uint32_t strip = 0; strip < mask.distinct_strips(); ++strip) key = digest(mask.runs(strip), key);
  for (const Recipe& recipe : recipes) {
    key = digest(std::array{recipe.row_tokens(), recipe.column_tokens(), recipe.rows_per_job(), recipe.pooled_heads,
                            recipe.group_jobs, recipe.split_columns, recipe.by_similarity ? 1 : 0},
                 digest(std::array{model_costs(goal, recipe)}, key));
  }
  return key;
}

/// The share of equal tasks that falls to the thread blocks that have one task more than the rest.
double crowded_share(const Program& program, int64_t blocks) {
  const Problem& problem = program.problem;
  int64_t tasks = 0;
  for (const uint32_t sheet : program.sheet_of_pool) tasks += std::ssize(program.sheets[sheet].tasks);
  tasks *= int64_t{problem.batch} * problem.heads / program.recipe.pooled_heads / std::ssize(program.sheet_of_pool) *
           value_slices(program.operation, program.recipe.kernel, problem);
  const int64_t crowded = tasks % blocks * ceil_div(tasks, blocks);
  return static_cast<double>(crowded) / static_cast<double>(tasks);
}

/// Times each recipe as it is and after a short regrouping. The best one then tries shortening some of its tasks,
/// and if regrouping has paid, the best way is taken again at length.
Lineup search_lineup(const Mask& mask, const Goal& goal, std::span<const Recipe> recipes, Ordering ordering) {
  ordering.kind = OrderKind::greedy;
  struct Draft {
    Lineup lineup;
    Regrouping how;
  };
  std::vector<Draft> drafts;
  const auto run_from = [&](size_t first) {
    parallel_for(drafts.size() - first, [&](size_t at) {
      auto& [lineup, how] = drafts[first + at];
      const Recipe& recipe = lineup.recipe;
      lineup.seating =
          regroup(mask, number_equal_pools(mask, recipe.pooled_heads), recipe, model_costs(goal, recipe), how);
      const Program program = compile_lineup(mask, goal, lineup, ordering).program;
      lineup.nanoseconds = static_cast<uint64_t>(program.microseconds * 1e3);
      how.short_share = crowded_share(program, goal.target.multiprocessors);
    });
    std::ranges::stable_sort(drafts, {}, [](const Draft& draft) { return draft.lineup.nanoseconds; });
    return drafts.size();
  };
  for (const Recipe& recipe : recipes) {
    for (const int64_t effort : {int64_t{0}, short_regrouping}) {
      drafts.push_back({{.recipe = recipe}, {.effort = effort, .seed = ordering.seed}});
    }
  }
  size_t done = run_from(0);
  for (const double weight : short_weights) {
    Draft draft = drafts.front();
    draft.how.effort = middle_regrouping;
    draft.how.short_weight = weight;
    drafts.push_back(std::move(draft));
  }
  done = run_from(done);
  if (drafts.front().how.effort > 0) {
    Draft last = drafts.front();
    last.how.effort = long_regrouping;
    drafts.push_back(std::move(last));
    run_from(done);
  }
  return std::move(drafts.front().lineup);
}

/// Takes the first of `recipes` as it is, unless a table or the `search` has a better lineup.
Compiled compile_best(const Mask& mask, const Goal& goal, std::span<const Recipe> recipes, const Ordering& ordering,
                      const std::function<Lineup()>& search) {
  check_recipe(recipes.front(), goal);
  check_size(mask, recipes.front());
  if (is_plain(ordering.kind) || live_blocks(mask, recipes.front()) > searched_blocks) {
    return compile_lineup(mask, goal, {.recipe = recipes.front()}, ordering);
  }
  const Digest key = lineup_key(mask, goal, recipes);
  std::optional<Lineup> lineup;
  for (const OrderTable* table : tables_of(ordering)) {
    auto found = table->find(key, recipes);
    if (found && (!lineup || found->nanoseconds < lineup->nanoseconds)) lineup = std::move(found);
  }
  if (!lineup && ordering.kind == OrderKind::learned) lineup = search();
  if (!lineup) return compile_lineup(mask, goal, {.recipe = recipes.front()}, ordering);
  Compiled compiled = compile_lineup(mask, goal, *lineup, ordering);
  compiled.orders.insert(key, *lineup);
  return compiled;
}

/// The greedy choice, so that learning cannot lose to it, and the best few of a finer search.
std::vector<Recipe> refined_candidates(const Mask& mask, const Goal& goal, const std::vector<RankedRecipe>& ranked) {
  std::vector recipes{ranked.front().recipe};
  int64_t blocks = live_blocks(mask, recipes.front());
  for (const RankedRecipe& each : refine_recipes(mask, goal, ranked)) {
    if (each.recipe == recipes.front()) continue;
    blocks += live_blocks(mask, each.recipe);
    if (blocks > searched_blocks || recipes.size() == searched_recipes) break;
    recipes.push_back(each.recipe);
  }
  return recipes;
}

}  // namespace

Compiled compile_lineup(const Mask& mask, const Goal& goal, const Lineup& lineup, const Ordering& ordering) {
  const Recipe& recipe = lineup.recipe;
  const Costs costs = model_costs(goal, recipe);

  Compiled compiled;
  Program& program = compiled.program;
  program.operation = goal.operation;
  program.problem = goal.problem;
  program.gpu = goal.target.name;
  program.recipe = recipe;
  program.order = ordering.kind;
  program.sheet_of_pool = number_equal_pools(mask, recipe.pooled_heads);

  Plan plan{
      .sheets = group_sheets(mask, program.sheet_of_pool, recipe, lineup.seating), .order_of_group = {}, .orders = {}};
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

Lineup learn_lineup(const Mask& mask, const Goal& goal, const std::vector<RankedRecipe>& ranked,
                    const Ordering& ordering) {
  return search_lineup(mask, goal, refined_candidates(mask, goal, ranked), ordering);
}

Compiled compile_recipe(const Mask& mask, const Goal& goal, const Recipe& recipe, const Ordering& ordering) {
  check_problem(goal.operation, goal.problem, mask.shape());
  return compile_best(mask, goal, {&recipe, 1}, ordering, [&] {
    return search_lineup(mask, goal, {&recipe, 1}, ordering);
  });
}

Ordering untimed_ordering(const Goal& goal, const Ordering& asked) {
  // The slices of a linear layer's input that are under way overflow the L2, which the model does not see. Tasks that
  // all sweep their columns upward read each line at about the same time.
  const bool sweeps = goal.operation == Operation::linear && !is_plain(asked.kind);
  return sweeps ? Ordering{.kind = OrderKind::row_major} : asked;
}

Compiled compile_program(const Mask& mask, const Goal& goal, const Ordering& ordering) {
  const std::vector<RankedRecipe> ranked = rank_recipes(mask, goal, ordering.kind, false);
  std::vector<Recipe> recipes(ranked.size());
  std::ranges::transform(ranked, recipes.begin(), &RankedRecipe::recipe);
  return compile_best(mask, goal, recipes, untimed_ordering(goal, ordering),
                      [&] { return learn_lineup(mask, goal, ranked, ordering); });
}

}  // namespace ziggs
