// A tuning record in words and figures, for the terminal, for JSON and for the page alike.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "batch/run.hpp"
#include "report/text.hpp"
#include "tune/record.hpp"

namespace ziggs {

/// What follows from the winner's time and readings. Each is absent if the record does not hold enough for it.
struct Merits {
  std::optional<double> p95_us;
  std::optional<double> live_tflops;
  std::optional<double> times_floor;
  std::optional<double> gain_over_dense;
  std::optional<double> million_tokens_cost;
  std::optional<double> call_mj;
  std::optional<double> clock_mhz;
};

Merits merits_of(const TuningRecord& record, std::optional<double> hourly_price);

/// Such as "38.2 us measured on the h100".
std::string describe_result(const TuningRecord& record);

/// Such as "0.00123", with no exponent.
std::string format_cost(double cost);

std::vector<Fact> tuning_facts(const TuningRecord& record, std::optional<double> hourly_price);

/// The summary, the facts, the line of JSON, and a warning for each candidate that failed.
Outcome tuning_outcome(const TuningRecord& record, std::optional<double> hourly_price);

}  // namespace ziggs
