// Prints two Markdown tables of modelled time: each way to order a mask, and the gap to the optimum on small groups.
#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <map>
#include <set>

#include "batch/inputs.hpp"
#include "batch/output.hpp"
#include "mask/pattern.hpp"
#include "mask/stored.hpp"
#include "report/text.hpp"
#include "schedule/group.hpp"
#include "schedule/workload.hpp"
#include "support/parallel.hpp"
#include "tools/ablation/baselines.hpp"
#include "tools/ablation/exact.hpp"
#include "tools/common/command.hpp"
#include "tools/common/log.hpp"

namespace ziggs {
namespace {

using Text = const std::string&;
using Numbers = std::vector<double>;

constexpr std::array ways{"unshared", "row-major", "grouped", "greedy", "lined-up", "random", "annealed", "learned"};

struct Arguments {
  std::vector<std::filesystem::path> patterns;
  std::filesystem::path output;
  std::string gpu = "h100";
  uint64_t seed = 0;
  int small_groups = 16;
};

struct Subject {
  std::string name;
  Mask mask;
  int64_t cell_tokens = 0;
  Goal goal;
  Recipe greedy_recipe;
  Lineup lineup;                ///< The one that a learned `compile` takes.
  std::vector<Demand> demands;  ///< The lineup's distinct ones, in the order that `compile` meets them.
};

/// Naming the weights keeps the shipped table out.
Ordering greedy_ordering(uint64_t seed = 0, const OrderTable* table = nullptr) {
  return {.kind = OrderKind::greedy, .seed = seed, .table = table, .trial_weights = &shipped_weights()};
}

Subject load_subject(const Input& input, const Target& target, uint64_t seed) {
  const Pattern pattern = load_pattern(input.path, {});
  Subject subject{input.name, pattern.mask, pattern.cell_tokens,
                  make_goal(Operation::attention, pattern.problem, pattern.mask.shape(), target)};
  const auto ranked = rank_recipes(subject.mask, subject.goal, OrderKind::learned, false);
  subject.greedy_recipe = ranked.front().recipe;
  subject.lineup = learn_lineup(subject.mask, subject.goal, ranked, greedy_ordering(seed));
  const Recipe& recipe = subject.lineup.recipe;
  const Costs costs = model_costs(subject.goal, recipe);
  std::set<Digest> keys;
  const auto sheet_of_pool = number_equal_pools(subject.mask, recipe.pooled_heads);
  for (auto& sheet : group_sheets(subject.mask, sheet_of_pool, recipe, subject.lineup.seating)) {
    for (Group& group : sheet) {
      if (keys.insert(OrderTable::key(group.demand, costs)).second) subject.demands.push_back(std::move(group.demand));
    }
  }
  return subject;
}

std::vector<Lesson> greedy_lessons(std::span<const Demand> demands, const Costs& costs) {
  std::vector<Lesson> lessons;
  for (const Demand& demand : demands) lessons.push_back({&demand, costs, timed(greedy_order(demand, costs), costs)});
  return lessons;
}

std::vector<Lesson> learned_from(std::vector<Lesson> lessons, uint64_t seed) {
  learn_orders(lessons, shipped_weights(), {}, seed);
  return lessons;
}

Program program_of(const Subject& subject, std::span<const Lesson> lessons) {
  OrderTable table;
  for (const Lesson& lesson : lessons) table.insert(OrderTable::key(*lesson.demand, lesson.costs), lesson.best);
  return compile_lineup(subject.mask, subject.goal, subject.lineup, greedy_ordering(0, &table)).program;
}

struct Comparison {
  std::array<Program, ways.size()> programs;
  double greedy_us = 0;
  int64_t episodes = 0;
};

Comparison compare_orders(const Subject& subject, uint64_t seed) {
  const std::vector<Lesson> greedy = greedy_lessons(subject.demands, model_costs(subject.goal, subject.lineup.recipe));
  const std::vector<Lesson> learned = learned_from(greedy, seed);
  const auto on_greedy_recipe = [&](const Ordering& ordering) {
    return compile_recipe(subject.mask, subject.goal, subject.greedy_recipe, ordering).program;
  };
  const Program greedy_program = on_greedy_recipe(greedy_ordering());
  const Program lined_up = program_of(subject, greedy);
  // As in `compile`, the greedy orders stay if shorter tasks balance worse.
  const auto kept = [&](std::span<const Lesson> lessons) {
    const Program program = program_of(subject, lessons);
    return lined_up.microseconds < program.microseconds ? lined_up : program;
  };
  const auto searched = [&](auto search) {
    std::vector<Lesson> lessons = greedy;
    parallel_for(lessons.size(),
                 [&](size_t at) { lessons[at].best = search(greedy[at], learned[at].episodes, (seed << 32) + at); });
    return kept(lessons);
  };
  Comparison result{{compile_program(subject.mask, subject.goal, {OrderKind::unshared}).program,
                     compile_program(subject.mask, subject.goal, {OrderKind::row_major}).program,
                     on_greedy_recipe({OrderKind::row_major}), greedy_program, lined_up, searched(search_randomly),
                     searched(anneal), kept(learned)},
                    greedy_program.microseconds};
  for (const Lesson& lesson : learned) result.episodes += lesson.episodes;
  return result;
}

void store_program(const Subject& subject, const Program& program, const std::filesystem::path& directory) {
  OutputDirectory(directory).store(
      subject.name, {.mask = encode_mask(subject.mask), .cell_tokens = subject.cell_tokens, .programs = {{program}}});
}

/// Each small group's time over its optimum.
struct Gaps {
  Numbers greedy;
  Numbers learned;
};

Gaps measure_gaps(const Subject& subject, const Arguments& arguments) {
  std::mt19937_64 random(arguments.seed);
  std::vector<Demand> demands(arguments.small_groups);
  for (Demand& demand : demands) demand = shrunk_demand(subject.demands[random() % subject.demands.size()], random);
  const Costs costs = model_costs(subject.goal, shrunk_recipe(subject.lineup.recipe));
  const std::vector<Lesson> greedy = greedy_lessons(demands, costs);
  const std::vector<Lesson> learned = learned_from(greedy, arguments.seed);
  Gaps gaps{Numbers(demands.size()), Numbers(demands.size())};
  parallel_for(demands.size(), [&](size_t at) {
    const int64_t optimum = optimal_cycles(demands[at], costs);
    if (learned[at].best.cycles < optimum) fail("the exact search missed an order of ", subject.name, ".");
    gaps.greedy[at] = static_cast<double>(greedy[at].best.cycles) / static_cast<double>(optimum);
    gaps.learned[at] = static_cast<double>(learned[at].best.cycles) / static_cast<double>(optimum);
  });
  return gaps;
}

double geometric_mean(const Numbers& values) {
  double logs = 0;
  for (const double value : values) logs += std::log(value);
  return std::exp(logs / static_cast<double>(values.size()));
}

std::string cells(const Numbers& values, int decimals) {
  std::string text;
  for (const double value : values) text += concat(" ", std::fixed, std::setprecision(decimals), value, " |");
  return text;
}

void print_orders(std::span<const Subject> subjects, const Arguments& arguments) {
  print_line(
      "| Case | Unshared | Row-major | Grouped | Greedy | Lined up | Random | Annealed | Learned | Simulator calls |");
  print_line("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
  std::map<size_t, Numbers> ratios;
  for (const Subject& subject : subjects) {
    const auto [programs, greedy_us, episodes] = compare_orders(subject, arguments.seed);
    Numbers times_us;
    for (size_t way = 0; way < ways.size(); ++way) {
      times_us.push_back(programs[way].microseconds);
      ratios[way].push_back(times_us[way] / greedy_us);
      if (!arguments.output.empty()) store_program(subject, programs[way], arguments.output / ways[way]);
    }
    print_line(concat("| ", subject.name, " |", cells(times_us, 1), " ", format_count(episodes), " |"));
  }
  Numbers means;
  for (const auto& [way, of_way] : ratios) means.push_back(geometric_mean(of_way));
  print_line(concat("| Over greedy, geometric mean |", cells(means, 4), " |"));
}

void print_gaps(std::span<const Subject> subjects, const Arguments& arguments) {
  print_line("| Case | Greedy, mean | Learned, mean | Learned, worst | Learned within 2% |");
  print_line("|---|--:|--:|--:|--:|");
  const auto print_row = [](Text name, const Gaps& gaps) {
    const Numbers figures{geometric_mean(gaps.greedy), geometric_mean(gaps.learned), std::ranges::max(gaps.learned)};
    const auto near = std::ranges::count_if(gaps.learned, [](double gap) { return gap <= 1.02; });
    print_line(concat("| ", name, " |", cells(figures, 3), " ", near, " of ", gaps.learned.size(), " |"));
  };
  Gaps all;
  for (const Subject& subject : subjects) {
    const Gaps gaps = measure_gaps(subject, arguments);
    print_row(subject.name, gaps);
    all.greedy.append_range(gaps.greedy);
    all.learned.append_range(gaps.learned);
  }
  print_row("All", all);
}

ExitStatus ablate(const Arguments& arguments) {
  const Target target = find_target(arguments.gpu);
  std::vector<Subject> subjects;
  for (const Input& input : find_inputs(arguments.patterns))
    subjects.push_back(load_subject(input, target, arguments.seed));
  print_line(concat("Microseconds of attention, modelled for the ", target.name, ":"));
  print_line("");
  print_orders(subjects, arguments);
  if (arguments.small_groups == 0) return ExitStatus::success;
  print_line("");
  print_line("Modelled time over the optimum, on small groups:");
  print_line("");
  print_gaps(subjects, arguments);
  return ExitStatus::success;
}

void define(Command& command, Arguments& arguments) {
  command.positional("PATTERN", "Masks with their JSON defaults, generators, or directories", arguments.patterns);
  command.option("-o,--output", "DIR", "Also write each way's schedule, as DIR/WAY/NAME.zsched",
                 [&](Text text) { arguments.output = text; });
  command.option("--gpu", "NAME", "The GPU to model (default: h100)", [&](Text text) { arguments.gpu = text; });
  command.option("--seed", "N", "The seed for every search (default: 0)",
                 [&](Text text) { arguments.seed = parse_integer<uint64_t>(text, 0); });
  command.option("--small-groups", "N", "The groups of each pattern to solve exactly (default: 16)",
                 [&](Text text) { arguments.small_groups = parse_integer(text, 0, 1 << 16); });
  command.action([&] { return ablate(arguments); });
}

}  // namespace
}  // namespace ziggs

int main(int argc, char** argv) {
  ziggs::Arguments arguments;
  return ziggs::run_program("ziggs-ablate", "Compares ways to order loads, by the cost model. Needs no GPU.", argc,
                            argv, [&](ziggs::Command& command) { ziggs::define(command, arguments); });
}
