#include "tune/replay.hpp"

#include <algorithm>
#include <map>

#include "batch/output.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

namespace fs = std::filesystem;

class RecordedTrial : public Trial {
 public:
  RecordedTrial(const CandidateResult& result, const bool& in_final)
      : samples_(result.samples_us), final_samples_(result.final_samples_us), in_final_(in_final) {}

  void check() override {}
  std::vector<double> time(int runs) override {
    std::span<const double>& rest = in_final_ ? final_samples_ : samples_;
    const auto times = rest.first(std::min<size_t>(runs, rest.size()));
    rest = rest.subspan(times.size());
    return {times.begin(), times.end()};
  }

 private:
  std::span<const double> samples_;
  std::span<const double> final_samples_;
  const bool& in_final_;
};

/// "video/tiles.h100.tune.json" becomes "video/tiles".
std::string pattern_name(fs::path record) { return record.replace_extension().replace_extension().replace_extension(); }

}  // namespace

std::vector<Input> find_records(const std::vector<fs::path>& paths) {
  std::vector<Input> inputs;
  for (const fs::path& path : paths) {
    if (std::error_code ignored; !fs::is_directory(path, ignored)) {
      inputs.push_back({.name = pattern_name(path.filename()), .path = path});
      continue;
    }
    const size_t known = inputs.size();
    for (const fs::path& file : list_tree(path)) {
      if (!file.string().ends_with(record_suffix)) continue;
      inputs.push_back({.name = pattern_name(file.lexically_relative(path)), .path = file});
    }
    if (inputs.size() == known) refuse("there is no ", record_suffix, " file in ", path.string(), ".");
  }
  return inputs;
}

TuningRecord replay_search(TuningRecord record) {
  bool in_final = false;
  std::map<int, std::vector<Candidate>> waves;
  std::vector<CandidateResult> untried;
  for (const CandidateResult& result : record.candidates) {
    const auto prepare = [&]() -> Prepared {
      if (!result.failure.empty()) fail(result.failure);
      return {result.modelled_us,
              result.samples_us.empty() ? nullptr : std::make_unique<RecordedTrial>(result, in_final)};
    };
    if (result.tried) {
      waves[result.wave].push_back({result.name, prepare});
    } else {
      untried.push_back(result);
    }
  }
  Search search([](const std::string& /*progress*/) {});
  for (const auto& [wave, candidates] : waves) search.add(candidates);
  in_final = true;
  search.confirm_leaders();

  record.winner = search.winner();
  std::vector<CandidateResult> results = search.results();
  // The record has only the finalists' last samples, so the search is not shown the clocks, and does not start over.
  for (CandidateResult& result : results) {
    result.readings = std::ranges::find(record.candidates, result.name, &CandidateResult::name)->readings;
  }
  record.candidates = std::move(results);
  std::ranges::move(untried, std::back_inserter(record.candidates));
  record.result.microseconds = record.candidates[record.winner].microseconds();
  record.replayed = record.result.source == Source::measured;
  return record;
}

}  // namespace ziggs
