#include "tune/search.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>

#include "report/text.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"
#include "tune/interrupts.hpp"
#include "tune/journal.hpp"
#include "tune/samples.hpp"

namespace ziggs {
namespace {

constexpr size_t finalists = 4;
constexpr int forgiven_deaths = 1;
constexpr int most_repeats = 2;
/// A turn of five runs may be a hundred times slower than the model says.
constexpr double patience_in_modelled_runs = 500;
// How much of a budget may be spent when more of each kind of work starts. The rest is for the finalists.
constexpr double preparing_share = 0.6;
constexpr double screening_share = 0.8;

/// To the nanosecond, which is finer than a card's timer and keeps records short.
std::vector<double> checked_times(std::vector<double> times) {
  for (double& time : times) {
    time = std::round(time * 1e3) / 1e3;
    if (!is_plausible_time(time)) fail("the timer gave ", time, " microseconds.");
  }
  return times;
}

/// While it lives, a worker that ends is replaced. The journal has the turn by then, so that cannot go on for ever.
class OnCard {
 public:
  explicit OnCard(WorkerState* worker) : worker_(worker) {
    if (worker_ != nullptr) worker_->on_card = true;
  }
  OnCard(const OnCard&) = delete;
  OnCard& operator=(const OnCard&) = delete;
  ~OnCard() {
    if (worker_ != nullptr) worker_->on_card = false;
  }

 private:
  WorkerState* worker_;
};

}  // namespace

struct Search::Stage {
  const char* activity;
  std::vector<double> CandidateResult::*samples;
  int turn_runs;
  size_t least_runs;
  size_t most_runs;
  double precision;  ///< A median is known when its interval is this narrow, as a share of it.
  double budget_share;
};

double CandidateResult::microseconds() const {
  return deciding_samples().empty() ? modelled_us : median_of(deciding_samples());
}

std::vector<size_t> rank_candidates(std::span<const CandidateResult> results) {
  std::vector<size_t> order;
  for (size_t index = 0; index < results.size(); ++index) {
    if (results[index].competes()) order.push_back(index);
  }
  std::ranges::stable_sort(order, {}, [&](size_t index) {
    return std::pair(results[index].final_samples_us.empty(), results[index].microseconds());
  });
  return order;
}

bool had_disturbed_clocks(std::span<const CandidateResult> results) {
  std::vector<Clocks> clocks;
  for (const CandidateResult& result : results) {
    if (result.competes()) clocks.push_back(result.readings.clocks);
  }
  return are_disturbed(clocks);
}

BudgetClock start_budget(double seconds) {
  using Clock = std::chrono::steady_clock;
  return
      [seconds, start = Clock::now()] { return std::chrono::duration<double>(Clock::now() - start).count() / seconds; };
}

void Search::add(const std::vector<Candidate>& candidates) {
  const size_t first = results_.size();
  const int wave = results_.empty() ? 0 : results_.back().wave + 1;
  for (const Candidate& candidate : candidates) results_.push_back({.name = candidate.name, .wave = wave});
  trials_.resize(results_.size());

  std::vector<size_t> waiting(candidates.size());
  std::ranges::iota(waiting, first);
  const auto has_winner = [&] { return std::ranges::any_of(results_, &CandidateResult::competes); };
  while (!waiting.empty()) {
    const bool needs_one = !has_winner();
    progress_("compiling " + counted(std::ssize(waiting), "candidate"));
    parallel_for(waiting.size(), [&](size_t at) {
      if ((at == 0 && needs_one) || has_time(preparing_share)) prepare(waiting[at], candidates[waiting[at] - first]);
    });
    check(waiting);
    std::erase_if(waiting, [&](size_t index) { return results_[index].tried; });
    if (has_winner()) break;
  }

  std::vector<size_t> field;
  for (size_t index = 0; index < trials_.size(); ++index) {
    if (trials_[index]) field.push_back(index);
  }
  race(field, {.activity = "timing",
               .samples = &CandidateResult::samples_us,
               .turn_runs = 3,
               .least_runs = 6,
               .most_runs = 30,
               .precision = 0.02,
               .budget_share = screening_share});
}

void Search::confirm_leaders() {
  race_finalists();
  for (int repeat = 1; repeat <= most_repeats && had_disturbed_clocks(results_) && has_time(1); ++repeat) {
    for (CandidateResult& result : results_) {
      if (result.final_samples_us.empty()) continue;
      result.final_samples_us.clear();
      result.readings = {.repeats = repeat};
    }
    race_finalists();
  }

  const std::vector<size_t> order = rank_candidates(results_);
  if (order.empty() || !trials_[order.front()] || (options_.spent && options_.spent() >= 1)) return;
  progress_("measuring the winner's energy");
  CandidateResult& best = results_[order.front()];
  const auto measure = [&](Trial& trial) {
    best.readings.energy = trial.energy(best.microseconds());
    return std::vector<double>();
  };
  take_turn(order.front(), measure, false);
}

void Search::race_finalists() {
  std::vector<size_t> leaders;
  do {
    leaders = rank_candidates(results_);
    leaders.resize(std::min(leaders.size(), finalists));
    if (leaders.empty() || !trials_[leaders.front()]) return;
    race(leaders, {.activity = "timing again",
                   .samples = &CandidateResult::final_samples_us,
                   .turn_runs = 5,
                   .least_runs = 20,
                   .most_runs = 100,
                   .precision = 0.01,
                   .budget_share = 1});
  } while (std::ranges::none_of(leaders, [&](size_t index) { return results_[index].competes(); }));
}

size_t Search::winner() const {
  const std::vector<size_t> order = rank_candidates(results_);
  if (order.empty()) fail("no candidate ran correctly. ", results_.empty() ? "" : results_.front().failure);
  return order.front();
}

void Search::prepare(size_t index, const Candidate& candidate) {
  CandidateResult& result = results_[index];
  result.tried = true;
  Journal::History history = options_.journal != nullptr ? options_.journal->history(result.name) : Journal::History{};
  if (history.unfinished_turns > forgiven_deaths) {
    result.failure = concat(history.unfinished_turns, " earlier runs died or hung while it was on the card.");
  }
  if (!history.fault.empty()) result.failure = history.fault;
  if (!result.failure.empty()) return;
  try {
    Prepared prepared = candidate.prepare();
    result.modelled_us = prepared.modelled_us;
    result.samples_us = std::move(history.samples_us);
    trials_[index] = std::move(prepared.trial);
  } catch (const Error& error) {
    result.failure = error.what();
  }
}

void Search::check(std::span<const size_t> indices) {
  bool any_passed = std::any_of(results_.begin(), results_.begin() + static_cast<ptrdiff_t>(indices.front()),
                                [](const CandidateResult& result) { return result.competes(); });
  for (const size_t index : indices) {
    if (!trials_[index]) continue;
    if (any_passed && !has_time(screening_share)) {
      results_[index] = {.name = results_[index].name, .wave = results_[index].wave};
      trials_[index].reset();
      continue;
    }
    progress_(concat("checking candidate ", index + 1, " of ", results_.size()));
    const auto check_output = [](Trial& trial) {
      trial.check();
      return std::vector<double>();
    };
    take_turn(index, check_output, false);
    any_passed = any_passed || results_[index].competes();
  }
}

/// Gives the candidates turns until the budget is spent or more runs would settle nothing.
void Search::race(std::vector<size_t> field, const Stage& stage) {
  const auto time = [&](Trial& trial) { return checked_times(trial.time(stage.turn_runs)); };
  const bool is_final = stage.samples == &CandidateResult::final_samples_us;
  for (int round = 1;; ++round) {
    std::vector<size_t> runners = undecided(field, stage);
    // No budget leaves a candidate with only a modelled time to set against measured ones.
    std::erase_if(runners, [&](size_t index) {
      return !(results_[index].*stage.samples).empty() && !has_time(stage.budget_share);
    });
    if (runners.empty()) return;
    progress_(concat(stage.activity, ", round ", round, ", ", runners.size(), " left"));
    // Going there and back cancels a steady drift of the card's clock.
    if (round % 2 == 0) std::ranges::reverse(runners);
    for (const size_t index : runners) {
      const std::vector<double> times = take_turn(index, time, !is_final);
      if (is_final && !times.empty()) results_[index].readings.clocks.add(trials_[index]->read_clocks());
      std::ranges::copy(times, std::back_inserter(results_[index].*stage.samples));
      if (times.empty()) std::erase(field, index);
    }
  }
}

/// Those with too few runs. After that, all that could be the fastest, for as long as any of them is in doubt: one that
/// ran on alone would meet another clock than its rivals did.
std::vector<size_t> Search::undecided(std::span<const size_t> field, const Stage& stage) const {
  const auto samples = [&](size_t index) { return std::span(results_[index].*stage.samples); };
  std::vector<size_t> runners;
  std::ranges::copy_if(field, std::back_inserter(runners),
                       [&](size_t index) { return samples(index).size() < stage.least_runs; });
  if (!runners.empty()) return runners;

  double best_high = HUGE_VAL;
  for (const size_t index : field) best_high = std::min(best_high, estimate_median(samples(index)).high);
  bool in_doubt = false;
  for (const size_t index : field) {
    const auto [low, median, high] = estimate_median(samples(index));
    if (low > best_high || samples(index).size() >= stage.most_runs) continue;
    runners.push_back(index);
    in_doubt = in_doubt || high - low > stage.precision * median;
  }
  return in_doubt ? runners : std::vector<size_t>();
}

/// The times that `work` gives, or none if it fails. The journal keeps them if they are `resumable`.
std::vector<double> Search::take_turn(size_t index, const std::function<std::vector<double>(Trial&)>& work,
                                      bool resumable) {
  CandidateResult& result = results_[index];
  Journal* journal = options_.journal;
  WorkerState* worker = journal != nullptr ? options_.worker : nullptr;
  std::optional<DeferredInterrupts> deferred;
  if (journal != nullptr) {
    const double patience_s = options_.least_patience_s + patience_in_modelled_runs * result.modelled_us / 1e6;
    deferred.emplace(worker != nullptr ? static_cast<unsigned>(std::ceil(patience_s)) : 0);
    journal->begin(result.name);
  }
  std::vector<double> times;
  try {
    const OnCard on_card(worker);
    times = work(*trials_[index]);
  } catch (const Error& error) {
    result.failure = error.what();
    if (trials_[index]->spoiled_card()) {
      if (journal != nullptr) journal->fault(result.name, result.failure);
      if (worker == nullptr) throw;
      worker->on_card = true;
      std::_Exit(EXIT_FAILURE);
    }
    trials_[index].reset();
  }
  if (journal != nullptr) journal->end(result.name, resumable ? times : std::span<const double>());
  return times;
}

bool Search::has_time(double share) {
  if (!options_.spent || options_.spent() < share) return true;
  cut_short_ = true;
  return false;
}

}  // namespace ziggs
