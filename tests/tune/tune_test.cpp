#include "tune/tune.hpp"

#include <catch2/catch.hpp>

#include "schedule/check.hpp"
#include "tests/support/masks.hpp"
#include "tests/tune/synthetic.hpp"
#include "tune/batch.hpp"
#include "ziggs/error.hpp"

using namespace ziggs;
using Catch::Contains;

TEST_CASE("tuning follows the card where there is one, and the model where there is none") {
  const Mask mask = mask_from({.queries = 1024, .keys = 1024},
                              [](int64_t, int64_t query, int64_t key) { return std::abs(query / 32 - key / 32) < 5; });
  const Workload workload(Operation::attention, mask, 1, {.batch = 8}, find_target("h100"));
  const Tuned modelled = tune(workload, {}, nullptr, ignore);
  CHECK(modelled.program.source == Source::modelled);
  CHECK_NOTHROW(check_program(mask, modelled.program));
  for (const CandidateResult& result : modelled.candidates) CHECK(result.modelled_us >= modelled.program.microseconds);

  const TrialMaker prefers_the_other_engine = [&](const Program& program) {
    const double time_us = program.recipe.kernel.engine == modelled.program.recipe.kernel.engine ? 50 : 7;
    return std::make_unique<SyntheticTrial>(steady(time_us));
  };
  const Tuned measured = tune(workload, {}, prefers_the_other_engine, ignore);
  CHECK(measured.program.source == Source::measured);
  CHECK(measured.program.microseconds == 7);
}

TEST_CASE("one card's time never stands under another's name") {
  const auto h200 = [] { return Card{.target = find_target("h200")}; };
  CHECK(choose_site(std::nullopt, 0, h200).target.name == "h200");
  CHECK(choose_site("H200", 0, h200).card);
  const TuningSite elsewhere = choose_site("h100", 0, h200);
  CHECK(elsewhere.target.name == "h100");
  CHECK_FALSE(elsewhere.card);
  CHECK_THAT(elsewhere.why_modelled, Contains("h200"));
  CHECK_THAT(choose_site(std::nullopt, 0, []() -> Card { throw Error("no driver"); }).why_modelled,
             Contains("no driver"));
}

TEST_CASE("neither a spent budget nor the model trades a linear layer's untuned program for another order") {
  const int block = GENERATE(16, 32);
  const Mask mask = mask_from({.queries = 1024, .keys = 2048}, [&](int64_t, int64_t output, int64_t input) {
    return (output / block * 7 + input / block * (output / block % 5 + 1)) % 6 == 0;
  });
  const Workload workload(Operation::linear, mask, block, {.value_dim = 4096}, find_target("h100"));
  const Ordering learned{OrderKind::learned};
  const Program untuned = compile_program(mask, workload.goal, learned).program;

  const TrialMaker card = [](const Program&) { return std::make_unique<SyntheticTrial>(steady(7)); };
  const Tuned hurried = tune(workload, learned, card, ignore, {.spent = [] { return 1.0; }});
  CHECK(hurried.cut_short);
  CHECK(hurried.program.recipe == untuned.recipe);
  CHECK(hurried.program.sheets == untuned.sheets);
  CHECK(tune(workload, learned, nullptr, ignore).program.order == untuned.order);
}
