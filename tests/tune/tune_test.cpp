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
