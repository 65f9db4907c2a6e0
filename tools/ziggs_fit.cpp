// Sets the cost model against tuning records, and fits it to them. docs/tuning.md says what the figures mean.
#include <algorithm>
#include <cctype>
#include <cmath>
#include <deque>
#include <iomanip>
#include <numeric>

#include "batch/output.hpp"
#include "io/file.hpp"
#include "report/figures.hpp"
#include "schedule/balance.hpp"
#include "schedule/group.hpp"
#include "schedule/simulate.hpp"
#include "schedule/workload.hpp"
#include "support/names.hpp"
#include "support/parallel.hpp"
#include "tools/common/batch.hpp"
#include "tools/common/log.hpp"
#include "tune/record.hpp"
#include "tune/samples.hpp"
#include "ziggs/schedule.hpp"

namespace ziggs {
namespace {

using Vector = std::vector<double>;

/// Of a record's mean error, the share that a fit ignores. Only the differences within a record decide a pick.
constexpr double forgiven_share = 0.7;
/// Errors past this count less than by their square.
constexpr double usual_error = 0.06;
/// Holds back figures that the records cannot tell apart.
constexpr double stiffness = 1e-3;
constexpr double damping = 5e-3;
constexpr int rounds = 15;

/// A timed candidate, with what it takes to model it again under other figures.
struct Observation {
  Recipe recipe;
  double measured_us = 0;
  std::vector<Task> busiest_block;
  double partial_tokens = 0;
};

struct Case {
  std::string name;
  Mask mask;
  Goal goal;
  std::vector<Observation> observations;
  double least_us = 0;
  double untuned_us = 0;  ///< Of the recipe that `compile` takes, or 0 if that was not timed.
};

/// The inverse of a candidate's name.
Recipe parse_recipe(const std::string& name) {
  std::string digits = name;
  std::ranges::replace_if(
      digits, [](unsigned char letter) { return std::isdigit(letter) == 0; }, ' ');
  std::istringstream numbers(digits);
  const auto has = [&](const char* text) { return name.contains(text); };
  Recipe recipe{.by_similarity = has("similar")};
  KernelConfig& kernel = recipe.kernel;
  kernel.engine = has("tile") ? Engine::tile : has("warp") ? Engine::warp : Engine::scalar;
  kernel.warps = kernel.engine == Engine::tile ? 4 : 1;
  numbers >> kernel.consumers >> kernel.rows >> kernel.keys;
  if (kernel.engine == Engine::warp) numbers >> kernel.warps;
  numbers >> kernel.slots;
  if (has(" n")) numbers >> kernel.width;
  numbers >> recipe.unit >> recipe.pooled_heads >> recipe.group_jobs >> recipe.split_columns;
  if (!numbers) refuse("the candidate '", name, "' names no recipe.");
  return recipe;
}

void observe(Observation& observation, const Workload& workload, const TuningRecord& record) {
  const Program program = compile_recipe(workload.mask, workload.goal, observation.recipe, {}).program;
  if (record.yardsticks &&
      std::abs(count_figures(workload.user_mask, workload.mask, workload.goal.block, program).live_flop -
               record.yardsticks->live_flop) > 1) {
    refuse("the tuning record is of another mask or problem.");
  }
  const std::vector<BlockLoad> blocks =
      balance(program, workload.mask.shape(), workload.goal.problem, workload.goal.target);
  const auto busiest = std::ranges::max_element(blocks, {}, &BlockLoad::modelled_us);
  for (const BlockLoad& block : blocks) {
    for (const Assignment& assignment : block.assignments) {
      const Task& task = program.sheets[assignment.sheet].tasks[assignment.task];
      if (&block == &*busiest) observation.busiest_block.push_back(task);
      if (assignment.slice != 0) continue;
      for (const Job& job : task.jobs) {
        observation.partial_tokens += std::ranges::count_if(job.segments, is_split) * program.recipe.row_tokens();
      }
    }
  }
}

Case load_case(const std::string& name, const Workload& workload, const TuningRecord& record) {
  Case result{name, workload.mask, workload.goal};
  std::vector<Observation>& observations = result.observations;
  // The first timing is the one that all the candidates shared.
  for (const CandidateResult& candidate : record.candidates) {
    if (!candidate.competes() || candidate.samples_us.empty() || !candidate.name.ends_with("greedy")) continue;
    observations.push_back({parse_recipe(candidate.name), median_of(candidate.samples_us)});
  }
  if (observations.empty()) refuse("the tuning record has no measured candidate with greedy orders.");
  parallel_for(observations.size(), [&](size_t at) { observe(observations[at], workload, record); });
  result.least_us = std::ranges::min_element(observations, {}, &Observation::measured_us)->measured_us;
  const Recipe untuned = rank_recipes(result.mask, result.goal, OrderKind::learned, false).front().recipe;
  const auto found = std::ranges::find(observations, untuned, &Observation::recipe);
  if (found != observations.end()) result.untuned_us = found->measured_us;
  return result;
}

/// The logarithm of each observation's modelled time over its measured one.
Vector log_errors(const Case& of_case, const OperationFit& fit) {
  Vector errors(of_case.observations.size());
  parallel_for(errors.size(), [&](size_t at) {
    const auto& [recipe, measured_us, tasks, partial_tokens] = of_case.observations[at];
    const Costs costs = model_costs(of_case.goal, recipe, fit);
    double cycles = 0;
    for (const Task& task : tasks) cycles += static_cast<double>(task_cycles(task, costs));
    const LaunchWork work = launch_work(of_case.mask, of_case.goal, recipe, fit);
    errors[at] = std::log(launch_us(of_case.goal, work, cycles, partial_tokens) / measured_us);
  });
  return errors;
}

double dot(const Vector& left, const Vector& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

/// What a fit makes small. A kernel counts alike however many recipes it has, and slow candidates count less.
Vector residuals(const std::vector<const Case*>& cases, const OperationFit& fit) {
  Vector all;
  for (const Case* each : cases) {
    Vector weights;
    for (const Observation& observation : each->observations) {
      const auto alike = std::ranges::count_if(each->observations, [&](const Observation& other) {
        KernelConfig kernel = other.recipe.kernel;
        kernel.slots = observation.recipe.kernel.slots;
        return kernel == observation.recipe.kernel;
      });
      weights.push_back(std::pow(each->least_us / observation.measured_us, 2) / std::sqrt(alike));
    }
    const Vector errors = log_errors(*each, fit);
    const double mean = dot(errors, weights) / std::reduce(weights.begin(), weights.end());
    for (size_t at = 0; at < errors.size(); ++at) {
      const double error = errors[at] - forgiven_share * mean;
      all.push_back(error * std::sqrt(weights[at] / std::hypot(1, error / usual_error)));
    }
  }
  return all;
}

/// Gauss-Newton steps on the figures' logarithms, which keeps them positive.
OperationFit refit(const std::vector<const Case*>& cases) {
  OperationFit fit = shipped_fit(cases.front()->goal);
  fit.long_task_share = std::max(fit.long_task_share, 0.01);
  fit.rereads = std::max(fit.rereads, 0.1);
  std::vector<double*> figures{&fit.long_task_share, &fit.rereads};
  for (auto& [pipe, latency, read_share, fill_share] : fit.engines) {
    figures.insert(figures.end(), {&pipe.fixed, &pipe.per_piece, &pipe.per_tensor_cycle, &latency.fixed,
                                   &latency.per_piece, &latency.per_tensor_cycle, &fill_share});
  }
  Vector moved(figures.size());
  for (int round = 0; round < rounds; ++round) {
    Vector left = residuals(cases, fit);
    // Cycles are whole numbers, so a slope needs a wide step. Its side alternates, for the kinks where limits meet.
    const double nudge = round % 2 == 0 ? 0.05 : -0.05;
    std::vector<Vector> slopes;
    for (double* figure : figures) {
      const double kept = std::exchange(*figure, *figure * std::exp(nudge));
      Vector& slope = slopes.emplace_back(residuals(cases, fit));
      for (size_t at = 0; at < slope.size(); ++at) slope[at] = (slope[at] - left[at]) / nudge;
      *figure = kept;
    }
    Vector step(figures.size());
    for (size_t turn = 0; turn < 200 * figures.size(); ++turn) {
      const size_t index = turn % figures.size();
      const Vector& slope = slopes[index];
      const double change = -(dot(slope, left) + stiffness * (moved[index] + step[index]) + damping * step[index]) /
                            (dot(slope, slope) + stiffness + damping);
      step[index] += change;
      for (size_t at = 0; at < left.size(); ++at) left[at] += change * slope[at];
    }
    for (size_t index = 0; index < figures.size(); ++index) {
      *figures[index] *= std::exp(step[index]);
      moved[index] += step[index];
    }
  }
  return fit;
}

std::string percent(double share) { return concat(std::fixed, std::setprecision(1), 100 * share, "%"); }

std::string describe_regrets(const Vector& ratios) {
  if (ratios.empty()) return "not known";
  double sum = 0;
  for (const double ratio : ratios) sum += std::log(ratio) / static_cast<double>(ratios.size());
  return concat(percent(std::expm1(sum)),
                ratios.size() > 1 ? concat(" (worst ", percent(std::ranges::max(ratios) - 1), ")") : "");
}

struct Score {
  Vector errors;
  Vector favourites;  ///< For each case, the time of the candidate that is modelled fastest, over the least.
  Vector untuned;

  void add(const Case& of_case, const OperationFit& fit) {
    const Vector logs = log_errors(of_case, fit);
    Vector modelled;
    for (size_t at = 0; at < logs.size(); ++at) {
      errors.push_back(std::abs(std::expm1(logs[at])));
      modelled.push_back(of_case.observations[at].measured_us * std::exp(logs[at]));
    }
    const auto favourite = std::ranges::min_element(modelled) - modelled.begin();
    favourites.push_back(of_case.observations[favourite].measured_us / of_case.least_us);
    if (of_case.untuned_us > 0) untuned.push_back(of_case.untuned_us / of_case.least_us);
  }

  [[nodiscard]] std::string text() const {
    return concat("median error ", percent(median_of(errors)), ", P90 ", percent(quantile(errors, 0.9)),
                  ", regret of the favourite ", describe_regrets(favourites));
  }
  [[nodiscard]] std::string text_with_untuned() const {
    return concat(text(), ", untuned ", describe_regrets(untuned));
  }
};

/// As cost.cpp has it.
std::string initializer(const OperationFit& fit) {
  const auto number = [](double value) {
    return value >= 100 ? concat(std::round(value)) : concat(std::setprecision(3), value);
  };
  const auto step = [&](const StepFit& each) {
    return concat("{", number(each.fixed), ", ", number(each.per_piece), ", ", number(each.per_tensor_cycle), "}");
  };
  std::string engines;
  for (const auto& [pipe, latency, read_share, fill_share] : fit.engines) {
    engines += concat(engines.empty() ? "{" : ", {", step(pipe), ", ", step(latency), ", ", read_share, ", ",
                      number(fill_share), "}");
  }
  return concat("{{{", engines, "}}, ", number(fit.long_task_share), ", ", number(fit.rereads), "},");
}

void report_refit(const std::string& operation, const std::deque<Case>& cases) {
  std::array<std::vector<const Case*>, 2> halves;
  std::vector<const Case*> all;
  for (const Case& each : cases) {
    halves.at(all.size() % 2).push_back(&each);
    all.push_back(&each);
  }
  Score unseen;
  for (const size_t half : {0, 1}) {
    const OperationFit fit = refit(halves.at(1 - half));
    for (const Case* each : halves.at(half)) unseen.add(*each, fit);
  }
  print_line(concat(operation, ", each half by a fit to the other: ", unseen.text()));
  const OperationFit fit = refit(all);
  Score seen;
  for (const Case& each : cases) seen.add(each, fit);
  print_line(concat(operation, ", by a fit to all: ", seen.text()));
  print_line(initializer(fit));
}

ExitStatus check_model(const BatchOptions& options, bool refits) {
  const Target target = find_target(options.gpu.value_or(CompileOptions().gpu), options.smem_bytes);
  const OutputDirectory output(options.output);
  const std::vector<Input> inputs = find_inputs(options.inputs, options.shard);
  if (refits && inputs.size() < 2)
    refuse("--refit needs two patterns at least, to check a fit on one that it has not seen.");
  for (const Operation operation : options.operations) {
    std::deque<Case> cases;
    Score total;
    for (const Input& input : inputs) {
      const auto path = output.record_path(input.name, record_label({.operation = operation, .gpu = target.name}));
      const std::string text = read_file(path);
      const Pattern pattern = load_pattern(input.path, options.pattern);
      const Workload workload(operation, pattern.mask, pattern.cell_tokens, pattern.problem, target);
      const Case& added =
          cases.emplace_back(about_file(path, [&] { return load_case(input.name, workload, decode_record(text)); }));
      Score own;
      for (Score* score : {&own, &total}) score->add(added, shipped_fit(added.goal));
      print_line(concat("  ", added.name, ": ", own.text_with_untuned()));
    }
    if (cases.empty()) continue;
    print_line(concat(name_of(operation), ": ", total.text_with_untuned(), " on the ", total.untuned.size(), " of ",
                      cases.size(), " records that timed it"));
    if (refits) report_refit(name_of(operation), cases);
  }
  return ExitStatus::success;
}

}  // namespace
}  // namespace ziggs

int main(int argc, char** argv) {
  using namespace ziggs;
  BatchOptions options;
  bool refits = false;
  const auto define = [&](Command& command) {
    add_batch_options(command, options, "The GPU that was measured (default: h100)");
    command.flag("--refit", "Also fit the model, and print its entries for cost.cpp", [&] { refits = true; });
    add_run_options(command);
    command.epilogue(
        "Give the patterns and options that ziggs-tune had. It reads the records in -o, and writes nothing.");
    command.action([&] { return check_model(options, refits); });
  };
  return run_program("ziggs-fit", "Checks the cost model against tuning records.", argc, argv, define);
}
