// Trains the weights and builds the table that ship with the library. The `retrain` target runs it.
#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <map>
#include <span>

#include "batch/run.hpp"
#include "io/file.hpp"
#include "mask/pattern.hpp"
#include "schedule/compile.hpp"
#include "schedule/group.hpp"
#include "schedule/learn.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr std::string_view trained_gpu = "h100";
constexpr size_t recipes_per_pattern = 24;
constexpr size_t lessons_per_recipe = 2;
constexpr Effort training{.rounds = 24, .round_decisions = 400'000, .search_decisions = 0};
/// A pattern whose groups hardly repeat would fill the table with orders that no other mask can use.
constexpr size_t max_pattern_table_bytes = 24'000;

struct Subject {
  std::string name;
  Mask mask;
  Goal goal;
};

std::vector<Subject> load_subjects(const std::filesystem::path& directory) {
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(directory), {});
  std::ranges::sort(paths);
  std::vector<Subject> subjects;
  for (const auto& path : paths) {
    if (!is_pattern_file(path)) continue;
    const Pattern pattern = load_pattern(path, {});
    subjects.push_back({path.stem(), pattern.mask, {.problem = pattern.problem, .target = find_target(trained_gpu)}});
  }
  return subjects;
}

/// Distinct demands by key. Lessons point into it.
class Demands {
 public:
  /// Appends a lesson, with the greedy order, for up to `most` of the recipe's demands that are new.
  void add_lessons(const Subject& subject, const Recipe& recipe, size_t most, std::vector<Lesson>& lessons) {
    const Costs costs = model_costs(subject.goal, recipe);
    std::map<Digest, Demand> found;
    for (auto& sheet : group_sheets(subject.mask, number_equal_pools(subject.mask, recipe.pooled_heads), recipe)) {
      for (Group& group : sheet) found.emplace(OrderTable::key(group.demand, costs), std::move(group.demand));
    }
    for (auto& [key, demand] : found) {
      if (most == 0 || demands_.contains(key)) continue;
      --most;
      const Demand& kept = demands_[key] = std::move(demand);
      lessons.push_back({&kept, costs, timed(greedy_order(kept, costs), costs)});
    }
  }

 private:
  std::map<Digest, Demand> demands_;
};

Weights train_weights(std::span<const Subject> subjects) {
  Demands demands;
  std::vector<Lesson> lessons;
  for (const Subject& subject : subjects) {
    auto ranked = rank_recipes(subject.mask, subject.goal, OrderKind::greedy, true);
    ranked.resize(std::min(ranked.size(), recipes_per_pattern));
    for (const RankedRecipe& each : ranked) demands.add_lessons(subject, each.recipe, lessons_per_recipe, lessons);
  }
  std::vector<Lesson> trained = lessons;
  const Weights weights = learn_weights(trained, {}, training, 0);
  double relative = 0;
  for (const Lesson& lesson : lessons) {
    const int64_t cycles = task_cycles(policy_order(*lesson.demand, lesson.costs, weights), lesson.costs);
    relative += static_cast<double>(cycles) / static_cast<double>(lesson.best.cycles * std::ssize(lessons));
  }
  std::cout << "On " << lessons.size() << " groups the policy takes " << relative << " of the greedy time.\n";
  return weights;
}

OrderTable build_table(std::span<const Subject> subjects, const Weights& weights) {
  OrderTable table;
  for (const Subject& subject : subjects) {
    const Ordering ordering{.kind = OrderKind::learned, .trial_weights = &weights};
    const Compiled compiled = compile_program(subject.mask, subject.goal, ordering);
    const size_t bytes = compiled.orders.encode().size();
    const bool kept = bytes <= max_pattern_table_bytes;
    if (kept) table.merge(compiled.orders);
    std::cout << subject.name << ": " << compiled.orders.size() << " orders, " << bytes << " bytes"
              << (kept ? "\n" : ", left out\n");
  }
  return table;
}

std::string source_text(const Weights& weights) {
  std::string text = "// Written by ziggs-train. docs/scheduling.md says how to run it.\n";
  for (const float weight : weights) text += concat(std::scientific, std::setprecision(8), weight, "F,\n");
  return text;
}

}  // namespace
}  // namespace ziggs

int main(int count, char** arguments) {
  if (count != 4) {
    std::cerr << "usage: ziggs-train PATTERN_DIRECTORY WEIGHTS_FILE TABLE_FILE\n";
    return 2;
  }
  try {
    const auto subjects = ziggs::load_subjects(arguments[1]);
    if (subjects.empty()) ziggs::refuse(arguments[1], " holds no patterns.");
    const ziggs::Weights weights = ziggs::train_weights(subjects);
    const ziggs::OrderTable table = ziggs::build_table(subjects, weights);
    ziggs::write_file(arguments[2], ziggs::source_text(weights));
    ziggs::write_file(arguments[3], table.encode());
    return 0;
  } catch (const std::exception& error) {
    const ziggs::Outcome outcome = ziggs::failed_outcome(error);
    std::cerr << "error: " << outcome.error << '\n';
    return static_cast<int>(outcome.status);
  }
}
