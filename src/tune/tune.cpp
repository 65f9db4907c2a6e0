#include "tune/tune.hpp"

#include <algorithm>
#include <deque>

#include "reorder/search.hpp"
#include "support/names.hpp"
#include "support/text.hpp"
#include "target/configs.hpp"
#include "ziggs/reorder.hpp"

namespace ziggs {
namespace {

constexpr size_t measured_recipes = 32;
constexpr size_t recipes_in_other_order = 12;
constexpr size_t modelled_recipes = 6;
/// The model is least sure between kernels, so each within this factor of the best has a place.
constexpr double kernel_margin = 2;

/// Whether most pairs of a live piece are dead. The scalar engine skips dead keys, which the model does not see.
bool is_scattered(const Mask& mask) { return tile_fill(mask) < 1.0 / 3; }

std::vector<Recipe> shortlist(const std::vector<RankedRecipe>& ranked, size_t most, bool scattered) {
  std::vector<Recipe> recipes;
  for (const auto& [recipe, modelled_us] : ranked) {
    const bool new_kernel = !std::ranges::contains(recipes, recipe.kernel, &Recipe::kernel);
    const bool has_chance = modelled_us <= kernel_margin * ranked.front().modelled_us ||
                            (scattered && recipe.kernel.engine == Engine::scalar);
    if (recipes.size() < most || (new_kernel && has_chance)) recipes.push_back(recipe);
  }
  return recipes;
}

std::string candidate_name(const Recipe& recipe, OrderKind order) {
  return concat(describe(recipe.kernel), ", unit ", recipe.unit, ", pool ", recipe.pooled_heads, ", jobs ",
                recipe.group_jobs, ", split ", recipe.split_columns, recipe.by_similarity ? ", similar" : ", adjacent",
                " rows, ", name_of(order));
}

}  // namespace

Tuned tune(const Workload& workload, const Ordering& ordering, const TrialMaker& make_trial, const Progress& progress,
           const SearchOptions& options) {
  struct Choice {
    const Reordered* tokens;
    Recipe recipe;
    OrderKind order;
    bool operator==(const Choice&) const = default;
  };
  const Goal& goal = workload.goal;
  std::deque<Compiled> compiled;  // One for each candidate. A deque keeps them in place.
  const auto candidate = [&](const Choice& choice, const Ordering& how) {
    Compiled& result = compiled.emplace_back();
    return Candidate{
        candidate_name(choice.recipe, how.kind) + (choice.tokens->parts.empty() ? "" : ", reordered"),
        [&, choice, how, result = &result] {
          *result = compile_recipe(choice.tokens->held, goal, choice.recipe, how);
          choice.tokens->adopt(result->program, goal);
          return Prepared{result->program.microseconds, make_trial ? make_trial(result->program) : nullptr};
        }};
  };

  // Learning is slow, so recipes compete with greedy orders, and only the best of them learns.
  Ordering quick = ordering;
  if (ordering.kind == OrderKind::learned) quick.kind = OrderKind::greedy;
  const Ordering usual = untimed_ordering(goal, quick);

  progress("ranking recipes");
  const Reordered given{{}, workload.mask};
  const std::optional<Reordered> other = find_reordered(workload, ordering, kernel_margin);
  std::vector<Choice> choices;  // One for each candidate.
  std::vector<Candidate> candidates;
  const auto add = [&](const Reordered& tokens, const std::vector<RankedRecipe>& ranked, size_t most,
                       const Ordering& how) {
    for (const Recipe& recipe : shortlist(ranked, most, make_trial && is_scattered(tokens.held))) {
      const Choice choice{&tokens, recipe, how.kind};
      if (!std::ranges::contains(choices, choice)) candidates.push_back(candidate(choices.emplace_back(choice), how));
    }
  };

  // What `compile` would take goes first, so that no budget can leave it out.
  const Reordered& untuned = other && reuse_parts(workload, other->parts) ? *other : given;
  add(untuned, {rank_recipes(untuned.held, goal, quick.kind, false).front()}, 1, usual);
  const size_t most = (make_trial ? measured_recipes : modelled_recipes) / (other ? 2 : 1);
  const std::vector<RankedRecipe> ranked = rank_recipes(given.held, goal, quick.kind, true);
  if (other) add(*other, rank_recipes(other->held, goal, quick.kind, true), most, usual);
  add(given, ranked, most, usual);
  // Beside a sparse operand, only a card can tell whether tasks should sweep their columns in step.
  if (make_trial && !is_attention(goal.operation) && quick.kind == OrderKind::greedy) {
    add(given, ranked, recipes_in_other_order,
        usual.kind == quick.kind ? Ordering{.kind = OrderKind::row_major} : quick);
  }

  Search search(progress, options);
  search.add(candidates);
  if (quick.kind != ordering.kind && (make_trial || usual.kind == quick.kind)) {
    search.add({candidate(choices[search.winner()], ordering)});
  }
  search.confirm_leaders();

  const size_t winner = search.winner();
  Tuned tuned{std::move(compiled[winner].program), std::move(compiled[winner].orders), winner, search.results(),
              search.cut_short()};
  tuned.program.source = make_trial ? Source::measured : Source::modelled;
  tuned.program.microseconds = tuned.candidates[winner].microseconds();
  return tuned;
}

}  // namespace ziggs
