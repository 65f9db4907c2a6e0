// The search that the tuner is judged against. It has the tuner's checks and timing, but no shortlist.
#include <deque>

#include "batch/output.hpp"
#include "mask/pattern.hpp"
#include "mask/stored.hpp"
#include "reorder/search.hpp"
#include "tools/bench/error.hpp"
#include "tune/card.hpp"

using namespace ziggs;

namespace {

/// Other orders of the tokens are timed unless the model has them this many times slower.
constexpr double reordering_margin = 2;

struct Choice {
  const Reordered* tokens;
  Recipe recipe;
};

/// All that the tuner ranks, and the many more splits and group sizes that a learned compile tries on those.
void add_choices(std::vector<Choice>& choices, const Reordered& tokens, const Goal& goal) {
  for (const RankedRecipe& ranked :
       refine_recipes(tokens.held, goal, rank_recipes(tokens.held, goal, OrderKind::greedy, true))) {
    choices.push_back({&tokens, ranked.recipe});
  }
}

Program fastest(const std::vector<Choice>& choices, const Goal& goal, const TrialMaker& make_trial) {
  std::deque<Program> programs;  // One for each candidate. A deque keeps them in place.
  const auto candidate = [&](const Choice& choice, OrderKind order) {
    return Candidate{"", [&, choice, order, program = &programs.emplace_back()] {
                       *program = compile_recipe(choice.tokens->held, goal, choice.recipe, {order}).program;
                       choice.tokens->adopt(*program, goal);
                       return Prepared{program->microseconds, make_trial(*program)};
                     }};
  };
  std::vector<Candidate> candidates;
  candidates.reserve(choices.size());
  for (const Choice& choice : choices) candidates.push_back(candidate(choice, OrderKind::greedy));
  Search search([](const std::string&) {});
  search.add(candidates);
  search.add({candidate(choices[search.winner()], OrderKind::learned)});
  search.confirm_leaders();
  return programs[search.winner()];
}

}  // namespace

/// Stores the fastest attention program of a pattern in `directory`, and says how many recipes it timed.
extern "C" const char* ziggs_search_all(const char* path, const char* directory, int* recipes) {
  return error_of([&] {
    const Pattern pattern = load_pattern(path, {});
    const Card card = find_card();
    const auto workload = std::make_shared<const Workload>(Operation::attention, pattern.mask, pattern.cell_tokens,
                                                           pattern.problem, card.target);
    const Reordered given{{}, workload->mask};
    const std::optional<Reordered> other = find_reordered(*workload, {OrderKind::learned}, reordering_margin);
    std::vector<Choice> choices;
    add_choices(choices, given, workload->goal);
    if (other) add_choices(choices, *other, workload->goal);
    *recipes = static_cast<int>(choices.size());
    OutputDirectory(directory).store(std::filesystem::path(path).stem(),
                                     {.mask = encode_mask(pattern.mask),
                                      .cell_tokens = pattern.cell_tokens,
                                      .programs = {{fastest(choices, workload->goal, card.set_up(workload))}}});
  });
}
