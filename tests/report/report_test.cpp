#include <catch2/catch.hpp>

#include "report/page.hpp"
#include "report/summary.hpp"
#include "report/text.hpp"
#include "tests/support/masks.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

Schedule window_schedule(int64_t before, int64_t after) {
  const auto live = [=](int64_t, int64_t query, int64_t key) { return key >= query - before && key <= query + after; };
  return compile(mask_from({.queries = 1024, .keys = 1024}, live), {.batch = 64}, {.order = OrderKind::greedy});
}

Figures figures_of(const Schedule& schedule) {
  return count_figures(schedule.mask, schedule.mask, schedule.cell_tokens, schedule.programs.front());
}

}  // namespace

TEST_CASE("figures read well") {
  CHECK(format_count(999) == "999");
  CHECK(format_count(-1048576) == "-1,048,576");
  CHECK(format_bytes(999) == "999 B");
  CHECK(format_bytes(999'999) == "1 MB");
  CHECK(format_bytes(INT64_MAX) == "9.22 EB");
  CHECK(format_time(38.24) == "38.2 us");
  CHECK(format_time(1250) == "1.25 ms");
  CHECK(format_number(12345.6) == "12346");
  CHECK(counted(1, "head") + counted(2, "head") == "1 head2 heads");
  CHECK(printable("a\n\x1b") == R"(a\u000a\u001b)");
}

TEST_CASE("a line of JSON keeps its order and its types") {
  CHECK(json_line("\"\xff", {{"b", true}, {"a", int64_t{1} << 60}, {"c", "text"}}) ==
        "{\"name\":\"\\\"\xef\xbf\xbd\",\"b\":true,\"a\":1152921504606846976,\"c\":\"text\"}");
}

TEST_CASE("a measured time is never passed off as modelled") {
  Schedule schedule = window_schedule(100, 0);
  Program& program = schedule.programs.front();
  const double modelled = program.microseconds;
  CHECK_THAT(describe_time(program), Contains("modelled"));
  program.source = Source::measured;
  program.microseconds = 12345;
  CHECK(describe_time(program) == "12.3 ms measured");
  CHECK(figures_of(schedule).modelled_us == Approx(modelled));

  program.gpu = "a100-pcie-40gb";
  CHECK(goal_of(program).target.name == "a100");
  CHECK_THAT(html_page("name", schedule), Contains("on the a100-pcie-40gb") && Contains("modelled on the a100 "));
}

TEST_CASE("a causal mask is compared with causal dense attention") {
  const auto dense_us = [](const Schedule& schedule) { return figures_of(schedule).dense_modelled_us; };
  CHECK(dense_us(window_schedule(100, 0)) < 0.7 * dense_us(window_schedule(100, 100)));
}

TEST_CASE("the floor is the live products or the operands' bytes, whichever take longer") {
  const double planes = 64 * 16;
  const Figures diagonal = figures_of(window_schedule(0, 0));
  CHECK(diagonal.live_flop == planes * 1024 * 4 * 64);
  CHECK(diagonal.floor_us == Approx(planes * 4 * 1024 * 64 * 2 / 3e6));
  const Figures full = figures_of(window_schedule(1024, 1024));
  CHECK(full.floor_us == Approx(full.live_flop / 500e6).epsilon(0.01));
  CHECK(full.floor_us < full.dense_modelled_us);
}

TEST_CASE("any schedule has a page") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const Mask mask = random_mask(seed);
    const Problem problem{
        .batch = static_cast<int>(mask.shape().batch), .heads = static_cast<int>(mask.shape().heads), .kv_heads = 1};
    const std::string page = html_page("<b>", compile(mask, problem, {.order = OrderKind::greedy}));
    CHECK_THAT(page, Contains("<h1>&#60;b&#62;</h1>") && !Contains("nan ") && !Contains("inf "));
  }
  CHECK_THAT(html_page("bare", {.mask = random_mask(0), .programs = {}}), Contains("As given"));
}
