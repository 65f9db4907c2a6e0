#include "tune/report.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "report/text.hpp"
#include "support/names.hpp"
#include "support/text.hpp"
#include "tune/samples.hpp"

namespace ziggs {
namespace {

/// With fewer, the P95 would only be the slowest run.
constexpr size_t least_runs_for_p95 = 20;

int64_t tried_candidates(const TuningRecord& record) {
  return std::ranges::count(record.candidates, true, &CandidateResult::tried);
}

std::string describe_runs(const TuningRecord& record, const Merits& merits) {
  const auto runs = std::ssize(record.candidates[record.winner].deciding_samples());
  const std::string time = format_time(record.result.microseconds);
  if (runs == 0) return concat(time, " modelled: nothing ran, so there is no P95");
  return concat("median ", time, merits.p95_us ? ", P95 " + format_time(*merits.p95_us) : "", ", of ",
                counted(runs, record.source_name() + " sample"));
}

std::string describe_energy(const TuningRecord& record) {
  const std::optional<Energy>& energy = record.candidates[record.winner].readings.energy;
  if (!energy)
    return record.replayed ? "not in the record" : "not measured: that takes NVML, and time within the budget";
  return concat(format_number(energy->call_mj), " mJ for each call, at ", format_number(energy->watts),
                " W for the whole board, with calls back to back");
}

std::string describe_clocks(const Readings& readings) {
  const auto [low, high] = std::ranges::minmax(readings.clocks.mhz);
  std::string text = concat(format_number(low), low < high ? " to " + format_number(high) : "", " MHz");
  for (const std::string& reason : readings.clocks.throttles) {
    text += reason == power_cap ? ", at the power cap, which is normal under load" : ", with " + reason;
  }
  if (readings.clocks.throttles.empty()) text += ", not throttled";
  if (readings.repeats == 0) return text;
  return concat(text, "; disturbed clocks made the finalists start over ", counted(readings.repeats, "time"));
}

std::string describe_search(const TuningRecord& record) {
  const int64_t tried = tried_candidates(record);
  const int64_t failed = tried - std::ranges::count_if(record.candidates, &CandidateResult::competes);
  std::string text = concat(counted(tried, "candidate"), failed > 0 ? concat(", of which ", failed, " failed") : "");
  if (!record.cut_short_at_s) return text;
  return concat(text, "; the budget of ", format_number(*record.cut_short_at_s), " s cut the search short, with ",
                std::ssize(record.candidates) - tried, " untried");
}

}  // namespace

Merits merits_of(const TuningRecord& record, std::optional<double> hourly_price) {
  Merits merits;
  const auto& [clocks, repeats, energy] = record.candidates[record.winner].readings;
  if (energy) merits.call_mj = energy->call_mj;
  if (!clocks.mhz.empty()) merits.clock_mhz = median_of(clocks.mhz);
  const auto samples = record.candidates[record.winner].deciding_samples();
  if (samples.size() >= least_runs_for_p95) merits.p95_us = quantile(samples, 0.95);
  if (const auto& yardsticks = record.yardsticks) {
    const double time_us = record.result.microseconds;
    merits.live_tflops = yardsticks->live_flop / time_us / 1e6;
    merits.times_floor = time_us / yardsticks->floor_us;
    merits.gain_over_dense = yardsticks->dense_us / time_us;
    const double million_tokens_s = time_us / static_cast<double>(yardsticks->tokens);
    if (hourly_price) merits.million_tokens_cost = *hourly_price * million_tokens_s / 3600;
  }
  return merits;
}

std::string describe_result(const TuningRecord& record) {
  const char* origin = record.replayed                            ? " replayed from a record of the "
                       : record.result.source == Source::measured ? " measured on the "
                                                                  : " modelled for the ";
  return concat(format_time(record.result.microseconds), origin, record.result.gpu);
}

std::string format_cost(double cost) {
  const double decimals = std::clamp(2 - std::floor(std::log10(cost)), 2.0, 15.0);
  return concat(std::fixed, std::setprecision(static_cast<int>(decimals)), cost);
}

std::vector<Fact> tuning_facts(const TuningRecord& record, std::optional<double> hourly_price) {
  const Merits merits = merits_of(record, hourly_price);
  const std::string by_time = concat(", by the ", record.source_name(), " time");
  std::vector<Fact> facts{{"time", describe_runs(record, merits)}};
  if (const auto& yardsticks = record.yardsticks) {
    const auto modelled = [&](double microseconds) {
      return concat(", which is modelled at ", format_time(microseconds), " on the ", yardsticks->modelled_gpu);
    };
    facts.push_back({"rate", concat(format_number(*merits.live_tflops), " live TFLOP/s", by_time)});
    facts.push_back(
        {"floor", concat(format_number(*merits.times_floor), " times the floor", modelled(yardsticks->floor_us))});
    facts.push_back({"dense", concat(format_number(*merits.gain_over_dense), " times as fast as a dense kernel",
                                     modelled(yardsticks->dense_us))});
  }
  if (merits.million_tokens_cost) {
    facts.push_back({"cost", concat(format_cost(*merits.million_tokens_cost), " for a million tokens at ",
                                    format_cost(*hourly_price), " an hour", by_time)});
  }
  if (record.result.source == Source::measured) facts.push_back({"energy", describe_energy(record)});
  if (const Readings& readings = record.candidates[record.winner].readings; !readings.clocks.mhz.empty()) {
    facts.push_back({"clock", describe_clocks(readings)});
  }
  facts.push_back({"search", describe_search(record)});
  return facts;
}

Outcome tuning_outcome(const TuningRecord& record, std::optional<double> hourly_price) {
  const Program& result = record.result;
  const std::string& winner = record.candidates[record.winner].name;
  Outcome outcome{.summary = concat(name_of(result.operation), " in ", describe_result(record), ": ", winner),
                  .fields = {{"op", name_of(result.operation)},
                             {"gpu", result.gpu},
                             {"source", record.source_name()},
                             {"microseconds", result.microseconds},
                             {"winner", winner},
                             {"candidates", tried_candidates(record)},
                             {"cut_short", record.cut_short_at_s.has_value()}}};
  for (const Fact& fact : tuning_facts(record, hourly_price)) outcome.details.push_back(fact_line(fact));

  const Merits merits = merits_of(record, hourly_price);
  for (const auto& [key, value] : {std::pair{"p95_us", merits.p95_us},
                                   {"live_tflops", merits.live_tflops},
                                   {"times_modelled_floor", merits.times_floor},
                                   {"gain_over_modelled_dense", merits.gain_over_dense},
                                   {"million_tokens_cost", merits.million_tokens_cost},
                                   {"call_mj", merits.call_mj},
                                   {"clock_mhz", merits.clock_mhz}}) {
    if (value) outcome.fields.emplace_back(key, *value);
  }
  for (const CandidateResult& candidate : record.candidates) {
    if (candidate.failure.empty()) continue;
    outcome.warnings.push_back(concat("skipped '", candidate.name, "': ", candidate.failure));
  }
  if (had_disturbed_clocks(record.candidates)) {
    outcome.warnings.emplace_back(
        "the card slowed down, or its clock differed between the finalists, so the time and the winner are in doubt. "
        "Use --force once it is cool and idle.");
  }
  return outcome;
}

}  // namespace ziggs
