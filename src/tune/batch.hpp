#pragma once

#include <optional>
#include <string>
#include <vector>

#include "batch/options.hpp"
#include "batch/output.hpp"
#include "batch/run.hpp"
#include "tune/card.hpp"
#include "tune/record.hpp"

namespace ziggs {

/// The GPU to tune for, and the card to measure on if that very GPU is here.
struct TuningSite {
  Target target;
  std::optional<Card> card;
  std::string why_modelled;
};

/// `find` gives the card that is there, or throws Error. With no name and no card, the target is the h100.
TuningSite choose_site(const std::optional<std::string>& gpu, int smem_bytes, const std::function<Card()>& find);

/// What only the tuner takes.
struct TuneOptions {
  std::optional<double> budget_s;  ///< For each pattern and operation.
  std::optional<double> hourly_price;
  bool force = false;  ///< Tunes what is unchanged too.
  bool store_kernels = false;
  WorkerState* worker = nullptr;
};

/// Tunes patterns into an output directory, one at a time.
class BatchTuner {
 public:
  /// `options` must outlive the tuner.
  BatchTuner(const BatchOptions& options, const TuneOptions& tuning, TuningSite site, Progress progress);

  /// Stores the winning program and the record, unless those that are there have this run's key.
  /// `again` says that an earlier worker of this run got past it, so that it is not forced twice.
  Outcome tune(const Input& input, Operation operation, bool again = false);

  /// Writes the table.
  void finish();

  /// One for each call of `tune` that succeeded.
  [[nodiscard]] const std::vector<TuningRecord>& records() const { return records_; }

 private:
  struct Work;
  [[nodiscard]] std::optional<TuningRecord> standing_record(const Work& work, bool forced) const;
  TuningRecord search_and_store(Work& work);

  const BatchOptions* options_;
  TuneOptions tuning_;
  TuningSite site_;
  Progress progress_;
  Digest settings_;
  OutputDirectory output_;
  std::vector<TuningRecord> records_;
  bool attempted_ = false;
};

}  // namespace ziggs
