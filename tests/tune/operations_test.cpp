#include "tune/operations.hpp"

#include <catch2/catch.hpp>

#include "decode/launch.hpp"
#include "tests/support/masks.hpp"
#include "tests/support/scratch_directory.hpp"
#include "tests/tune/synthetic.hpp"
#include "weights/tuned.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

double wrong(int /*run*/) { fail("its output is wrong."); }

DynamicMask form_of(const Mask& mask, int64_t cell_tokens, const Problem& problem = {}) {
  const SampleMask sample({mask, cell_tokens, problem}, {});
  return sample.at(nullptr);
}

}  // namespace

TEST_CASE("a right candidate that beats the default wins") {
  const Verdict verdict = race_against_default(
      {synthetic("default", steady(10)), synthetic("wrong", wrong), synthetic("fast", steady(8))}, ignore);
  CHECK(verdict.winner == 2);
  CHECK(verdict.failures == std::vector<std::string>{"wrong failed: its output is wrong."});
  CHECK(summarise({"decode", verdict, 4, StoredChoice{}}) ==
        "8 us, 2 times the floor. The best of 3 is fast. The default takes 10 us.");
}

TEST_CASE("the default stays if a winner's lead does not last") {
  int checks = 0;
  const auto lucky = [&](int run) { return (checks += run < 0) == 1 ? 8.0 : 11.0; };
  const Verdict verdict = race_against_default({synthetic("default", steady(10)), synthetic("lucky", lucky)}, ignore);
  CHECK(verdict.name == "default");
  CHECK(verdict.microseconds == 10);
  CHECK_THAT(summarise({"decode", verdict, 4, StoredChoice{}}), Contains("which is the default"));
}

TEST_CASE("a default that is wrong has no time") {
  CHECK_FALSE(race_against_default({synthetic("default", wrong), synthetic("slow", steady(9))}, ignore).default_us);
  CHECK_THROWS_WITH(race_against_default({synthetic("default", wrong)}, ignore), Contains("its output is wrong"));
}

TEST_CASE("decode's choices start with the rule's, and leave no split empty") {
  const DecodePlanner planner({}, find_target(GENERATE("h100", "a10")));
  const DecodeWork work{GENERATE(1, 8, 512, 100'000), GENERATE(1, 52, 8192), GENERATE(false, true)};
  const std::vector<DecodeLaunch> choices = planner.choices(work);
  CHECK(choices.front() == planner.choose(work));
  for (const DecodeLaunch& launch : choices) {
    CHECK((launch.splits >= 1 && launch.splits <= work.steps));
    CHECK(std::ranges::count(choices, launch) == 1);
  }
}

TEST_CASE("a tuned decode serves only its own GPU and like work, in a file that it shares") {
  const ScratchDirectory directory;
  const std::filesystem::path path = directory / "a.ztiles";
  std::filesystem::copy_file(ZIGGS_SOURCE_DIR "/tests/tune/version-1.ztiles", path);
  const DecodePlanner planner({}, find_target("h100"));
  const DecodeWork work = decode_work(DecodeSizes{.requests = 16, .tokens = 131'072, .kept_pages = 205}.arguments());
  const DecodeLaunch odd{.splits = 7};
  const DecodeLaunch longer{.splits = 11};
  store_choice(path, planner.to_store({work, {.splits = 5}}));
  store_choice(path, planner.to_store({work, odd}));
  store_choice(path, planner.to_store({{128, 1000, true}, longer}));
  store_choice(path, planner.to_store({{128, 100, true}, {.splits = 0}}));
  store_choice(path, DecodePlanner({}, find_target("h200")).to_store({work, {.splits = 3}}));
  store_choice(path, DecodePlanner({.fp8_pages = true}, find_target("h100")).to_store({work, {.splits = 3}}));

  const std::vector<TunedDecode> tuned = planner.read_tuned(path);
  CHECK(tuned.size() == 2);
  for (const int steps : {410, 820, 900}) CHECK(planner.choose({128, steps, true}, tuned) == odd);
  CHECK(planner.choose({128, 2000, true}, tuned) == longer);
  for (const DecodeWork& unlike : {DecodeWork{128, 400, true}, {120, 820, true}, {128, 820, false}}) {
    CHECK(planner.choose(unlike, tuned) == planner.choose(unlike));
  }
  CHECK(read_tuned_tiles(path) ==
        std::vector<TunedTiles>{{"h100", {3584, 18944, 8, WeightType::int8}, 512, {{2, 1, 128, 2}, 3}}});

  store_choice(path, {planner.to_store({}).tag, planner.to_store({}).key, "\x01"});
  CHECK_THROWS_WITH(planner.read_tuned(path), Contains("a.ztiles"));
}

TEST_CASE("the lengths of a batch fall evenly") {
  CHECK(DecodeSizes{.requests = 3, .tokens = 100, .shortest = 20}.lengths() == std::vector<int32_t>{100, 60, 20});
}

TEST_CASE("a sample of blocks keeps its causality, and heads that are equal share it") {
  const bool causal = GENERATE(false, true);
  const int sharing = GENERATE(1, 2, 4);
  const Mask mask = mask_from({1, 4, 70, 100}, [&](int64_t head, int64_t query, int64_t key) {
    return (query / 32 + key / 32 + head / sharing) % 3 != 0 && (!causal || key <= query + 30);
  });
  const DynamicMask form = form_of(mask, 32, {.heads = 4, .kv_heads = 2});
  CHECK(form.form == MaskForm::blocks);
  CHECK(form.shape == Axes{1, 4 / sharing, 3, 4});
  CHECK(form.causal == causal);
}

TEST_CASE("a sample of single tokens must be documents") {
  const bool causal = GENERATE(false, true);
  const DynamicMask form =
      form_of(mask_from({2, 1, 90, 90},
                        [&](int64_t item, int64_t query, int64_t key) {
                          const int64_t length = item == 0 ? 40 : 20;
                          return query < 80 && query / length == key / length && (!causal || key <= query);
                        }),
              1);
  CHECK(form.form == MaskForm::documents);
  CHECK(form.shape == Axes{2, 1, 1, 5});
  CHECK(form.causal == causal);
  const Mask window =
      mask_from({1, 1, 90, 90}, [](int64_t, int64_t query, int64_t key) { return std::abs(query - key) < 5; });
  CHECK_THROWS_WITH(form_of(window, 1), Contains("this is neither"));
}
