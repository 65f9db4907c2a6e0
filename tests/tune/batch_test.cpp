#include "tune/batch.hpp"

#include <catch2/catch.hpp>

#include "io/file.hpp"
#include "support/hash.hpp"
#include "target/configs.hpp"
#include "tests/support/scratch_directory.hpp"
#include "tests/tune/synthetic.hpp"
#include "tune/page.hpp"
#include "tune/replay.hpp"
#include "tune/report.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

/// A pattern, an output directory, and a card that is named "synthetic".
struct Workshop {
  Workshop() {
    write_file(input.path, R"({"pattern": "bigbird", "tokens": 512, "block": 32})");
    options.output = directory / "out";
    card.target.name = "synthetic";
    card.set_up = [this](const std::shared_ptr<const Workload>& /*workload*/) -> TrialMaker {
      ++searches;
      return [this](const Program& program) {
        const uint64_t seed = digest(describe(program.recipe.kernel)).low + program.recipe.group_jobs;
        const auto time = noisy(program.microseconds, 0.1, seed);
        return std::make_unique<SyntheticTrial>(
            [this, time](int run) { return --runs_left == 0 ? throw std::bad_alloc() : time(run); },
            SyntheticCard{.clocks = [](int) {
              return Clocks{{1700}, {power_cap}};
            }});
      };
    };
  }

  Outcome tune(const TuneOptions& tuning = {}, bool again = false) {
    BatchTuner tuner(options, tuning, {card.target, card}, ignore);
    Outcome outcome = tuner.tune(input, Operation::attention, again);
    tuner.finish();
    return outcome;
  }

  [[nodiscard]] std::string record_text() const { return read_file(options.output / "bird.synthetic.tune.json"); }

  [[nodiscard]] int hidden_files() const {
    int count = 0;
    for (const auto& file : std::filesystem::directory_iterator(options.output)) {
      count += file.path().filename().string().starts_with('.') ? 1 : 0;
    }
    return count;
  }

  ScratchDirectory directory;
  Input input{.name = "bird", .path = directory / "bird.json"};
  BatchOptions options;
  Card card{.target = find_target("h100"), .compiler = "synthetic-1", .kernel_source = "synthetic"};
  int searches = 0;
  int runs_left = -1;  ///< Until the search is cut off.
};

}  // namespace

TEST_CASE_METHOD(Workshop, "a result stands until its key changes") {
  options.order = OrderKind::greedy;
  const std::string summary = tune().summary;
  CHECK(tune().summary == summary);
  CHECK(searches == 1);
  const std::vector<std::function<void()>> changes{
      [&] { card.compiler = "synthetic-2"; },
      [&] { card.kernel_source = "edited"; },
      [&] { card.target.name = "synthetic-too"; },
      [&] { options.pattern.batch = 2; },
      [&] { options.seed = 1; },
      [&] { write_file(input.path, R"({"pattern": "bigbird", "tokens": 256, "block": 32})"); },
      [&] { std::filesystem::remove(options.output / "bird.zsched"); }};
  for (const auto& change : changes) {
    const int before = searches;
    change();
    tune();
    tune();
    CHECK(searches == before + 1);
  }
  const int before = searches;
  tune({.force = true});
  tune({.force = true}, true);
  CHECK(searches == before + 1);
}

TEST_CASE_METHOD(Workshop, "a stopped search resumes under its own key alone, and then leaves nothing behind") {
  options.order = OrderKind::greedy;
  runs_left = 100;
  REQUIRE_THROWS_AS(tune(), std::bad_alloc);
  const std::string note = "resumed a search that was stopped";
  const auto resumed = Catch::VectorContains(note);
  card.compiler = "synthetic-2";
  CHECK_THAT(tune().notes, !resumed);
  CHECK(hidden_files() == 1);
  card.compiler = "synthetic-1";
  CHECK_THAT(tune().notes, resumed);
  CHECK(hidden_files() == 0);
}

TEST_CASE_METHOD(Workshop, "a record replays to its own result, which is never called measured") {
  tune();
  const TuningRecord record = decode_record(record_text());
  CHECK(encode_record(record) == record_text());
  CHECK(record.candidates.back().wave == 1);

  TuningRecord replayed = replay_search(record);
  const Outcome outcome = tuning_outcome(replayed, 1.0);
  std::string report =
      tuning_page(std::vector{replayed, replayed}, 1.0) + outcome.summary + json_line("", outcome.fields);
  for (const std::string& line : outcome.details) report += line;
  CHECK_THAT(report,
             Contains("replayed from a record of the synthetic") && Contains("modelled at") && !Contains("measured"));
  CHECK_THAT(report, Contains("at 500 W") && Contains("1700 MHz, at the power cap") && Contains("call_mj"));
  CHECK_THROWS_AS(parse_tune_record(encode_record(replayed)), InputError);
  replayed.replayed = false;
  CHECK(encode_record(replayed) == record_text());
}
