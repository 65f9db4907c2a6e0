// A synthetic card. Every time in these tests is made up, and none was measured.
#pragma once

#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <utility>

#include "tune/search.hpp"

namespace ziggs {

struct SyntheticCard {
  bool spoiled = false;               ///< By any failure.
  std::function<Clocks(int)> clocks;  ///< After so many runs. Empty if it has no sensors.
};

/// `run` gives the time of the trial's nth run, and stands for its check when n is -1.
class SyntheticTrial : public Trial {
 public:
  using Run = std::function<double(int)>;
  explicit SyntheticTrial(Run run, SyntheticCard card = {}) : run_(std::move(run)), card_(std::move(card)) {}

  bool spoiled_card() override { return card_.spoiled; }
  Clocks read_clocks() override { return card_.clocks ? card_.clocks(runs_) : Clocks{}; }
  std::optional<Energy> energy(double call_us) override {
    return card_.clocks ? std::optional(Energy{call_us / 2, 500}) : std::nullopt;
  }

  void check() override {
    run_(-1);
    runs_ = 0;
  }
  std::vector<double> time(int runs) override {
    if (runs_ < 0) throw std::logic_error("timed before it was checked");
    std::vector<double> times(runs);
    for (double& time : times) time = run_(runs_++);
    return times;
  }

 private:
  Run run_;
  SyntheticCard card_;
  int runs_ = -1;
};

inline Candidate synthetic(const std::string& name, const SyntheticTrial::Run& run, const SyntheticCard& card = {}) {
  return {name, [=] { return Prepared{1, std::make_unique<SyntheticTrial>(run, card)}; }};
}

inline SyntheticTrial::Run steady(double microseconds) {
  return [=](int /*run*/) { return microseconds; };
}

/// Up to `spread` slower, as a share.
inline SyntheticTrial::Run noisy(double microseconds, double spread, uint64_t seed) {
  return [=, random = std::mt19937_64(seed)](int /*run*/) mutable {
    return microseconds * (1 + spread * static_cast<double>(random() % 1000) / 1000);
  };
}

inline void ignore(const std::string& /*progress*/) {}

}  // namespace ziggs
