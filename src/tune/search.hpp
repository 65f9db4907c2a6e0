#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tune/sensors.hpp"
#include "tune/worker.hpp"

namespace ziggs {

/// A candidate that is ready to run on a card.
class Trial {
 public:
  virtual ~Trial() = default;
  /// Runs it once, and throws Error unless the output is right.
  virtual void check() = 0;
  /// The microseconds of each of so many runs. A recording gives fewer, or none, when it runs out.
  virtual std::vector<double> time(int runs) = 0;
  /// After an Error: whether nothing more can run on the card in this process.
  virtual bool spoiled_card() { return false; }
  /// One reading, or none if there is no sensor.
  virtual Clocks read_clocks() { return {}; }
  /// Runs it for a moment. A call takes about `call_us`.
  virtual std::optional<Energy> energy(double /*call_us*/) { return std::nullopt; }
};

struct Prepared {
  double modelled_us = 0;
  std::unique_ptr<Trial> trial;  ///< Null where there is no card.
};

struct Candidate {
  std::string name;
  std::function<Prepared()> prepare;  ///< Candidates are prepared side by side.
};

/// What the card's sensors said of a finalist.
struct Readings {
  Clocks clocks;                 ///< After each of its last turns.
  int repeats = 0;               ///< How often the finalists started over, because the clocks were disturbed.
  std::optional<Energy> energy;  ///< Of the winner.
};

struct CandidateResult {
  std::string name;
  int wave = 0;        ///< Which call of `Search::add` brought it.
  bool tried = false;  ///< False if the time budget left it out.
  double modelled_us = 0;
  std::vector<double> samples_us;
  std::vector<double> final_samples_us;  ///< Of a finalist.
  std::string failure;                   ///< Why it dropped out, if it did.
  Readings readings;

  [[nodiscard]] bool competes() const { return tried && failure.empty(); }
  /// A finalist's later times, since its earlier ones were chosen for being low.
  [[nodiscard]] std::span<const double> deciding_samples() const {
    return final_samples_us.empty() ? samples_us : final_samples_us;
  }
  /// The median of those, or the modelled time if there are none.
  [[nodiscard]] double microseconds() const;
};

/// The candidates that compete, best first. Finalists come before the others.
std::vector<size_t> rank_candidates(std::span<const CandidateResult> results);

/// Whether the finalists met a slowdown, or unlike clocks.
bool had_disturbed_clocks(std::span<const CandidateResult> results);

using Progress = std::function<void(const std::string&)>;

/// The share of a time budget that is spent. Any thread may call it.
using BudgetClock = std::function<double()>;

/// A budget that runs from now.
BudgetClock start_budget(double seconds);

class Journal;

struct SearchOptions {
  BudgetClock spent;           ///< Empty for no budget.
  Journal* journal = nullptr;  ///< With one, the search resumes, and signals wait for the turn that is under way.
  /// With a journal and this, a candidate that spoils the card or hangs ends the process, and the next one skips it.
  WorkerState* worker = nullptr;
  double least_patience_s = 10;  ///< A turn has hung after this long, plus a multiple of its modelled time.
};

/// Finds the fastest of some candidates, whatever they compute. They are numbered in the order that they are added.
class Search {
 public:
  explicit Search(Progress progress, SearchOptions options = {})
      : progress_(std::move(progress)), options_(std::move(options)) {}

  /// Prepares, checks and times more candidates. One that throws Error drops out. A budget leaves out the last ones,
  /// but never all that are right.
  void add(const std::vector<Candidate>& candidates);
  /// Times the leaders afresh, so that luck does not choose the winner, and measures its energy. Call it once, last.
  void confirm_leaders();

  /// Throws Error if every candidate dropped out.
  [[nodiscard]] size_t winner() const;
  [[nodiscard]] const std::vector<CandidateResult>& results() const { return results_; }
  /// Whether the budget stopped anything.
  [[nodiscard]] bool cut_short() const { return cut_short_; }

 private:
  struct Stage;

  void prepare(size_t index, const Candidate& candidate);
  void check(std::span<const size_t> indices);
  void race_finalists();
  void race(std::vector<size_t> field, const Stage& stage);
  [[nodiscard]] std::vector<size_t> undecided(std::span<const size_t> field, const Stage& stage) const;
  std::vector<double> take_turn(size_t index, const std::function<std::vector<double>(Trial&)>& work, bool resumable);
  bool has_time(double share);

  Progress progress_;
  SearchOptions options_;
  std::vector<CandidateResult> results_;
  std::vector<std::unique_ptr<Trial>> trials_;
  std::atomic<bool> cut_short_ = false;
};

}  // namespace ziggs
