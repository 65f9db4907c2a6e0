#include "ziggs/reorder.hpp"

#include <algorithm>
#include <catch2/catch.hpp>
#include <numeric>
#include <random>
#include <thread>

#include "mask/algebra.hpp"
#include "mask/fields.hpp"
#include "mask/pattern.hpp"
#include "reorder/arrange.hpp"
#include "reorder/compile.hpp"
#include "reorder/pieces.hpp"
#include "reorder/search.hpp"
#include "schedule/file.hpp"
#include "schedule/parts.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"
#include "tests/support/masks.hpp"

using namespace ziggs;

namespace {

/// In fp32 the products outweigh the passes over memory, so small masks are worth reordering and splitting.
constexpr Problem problem{.batch = 16, .heads = 4, .kv_heads = 4, .dtype = DataType::fp32};

Mask pattern(const std::string& json) { return generate_pattern(Fields::parse("{" + json + "}"), {}).mask; }

Mask band(int tokens, int side, int dilation) {
  return pattern(concat(R"("pattern": "sliding_window", "tokens": )", tokens, R"(, "left": )", side, R"(, "right": )",
                        side, R"(, "dilation": )", dilation));
}

Mask window_and_stride() { return pattern(R"("pattern": "strided", "tokens": 1850, "stride": 37, "causal": false)"); }

Mask neighbourhood(const std::string& keys) {
  return pattern(R"("pattern": "neighbourhood", "order": "raster", )" + keys);
}

TokenOrder shuffled(int64_t tokens, uint64_t seed) {
  TokenOrder order(tokens);
  std::ranges::iota(order, 0);
  std::ranges::shuffle(order, std::mt19937_64(seed));
  return order;
}

/// Numbered a level at a time. Each token attends the whole prefix, itself and its ancestors.
Mask draft_tree(int64_t prefix, int64_t tokens, int64_t width) {
  std::mt19937_64 random;
  std::vector<std::vector<Interval>> rows;
  MaskBuilder builder({.queries = tokens, .keys = prefix + tokens});
  for (int64_t token = 0; token < tokens; ++token) {
    const int64_t branch = random() % 32 == 0 ? static_cast<int64_t>(random() % width) : token % width;
    rows.push_back(token < width ? std::vector<Interval>{{0, prefix}} : rows[(token / width - 1) * width + branch]);
    rows.back().push_back({prefix + token, prefix + token + 1});
    builder.add_rows(rows.back());
  }
  return std::move(builder).finish();
}

/// A part's pairs at their places in the whole mask.
template <class Order>
Mask put_back(const Mask& part, const Order& queries, const Order& keys) {
  const auto inverse = [](const Order& order) {
    TokenOrder places(order.size(), -1);
    for (int64_t at = 0; at < std::ssize(order); ++at) places.at(order[at]) = at;
    REQUIRE(std::ranges::count(places, -1) == 0);
    return places;
  };
  return part.permuted(inverse(queries), inverse(keys));
}

/// Searches as a compile does, and checks that each pair is in one part.
Reordered checked(const Mask& mask, const Problem& sizes = problem, Operation operation = Operation::attention) {
  const Workload workload(operation, mask, 1, sizes, find_target("h100"));
  const std::optional<Reordered> found = find_reordered(workload, {OrderKind::learned}, 1);
  if (!found) return {{}, mask};
  const std::vector<Mask> masks = part_masks(mask, found->parts);
  Mask all = intersect(mask, complement(mask));
  int64_t pairs = 0;
  for (size_t at = 0; at < masks.size(); ++at) {
    all = unite(all, put_back(masks[at], found->parts[at].queries, found->parts[at].keys));
    pairs += masks[at].live_pairs();
  }
  CHECK(all == mask);
  CHECK(pairs == mask.live_pairs());
  CHECK(found->held == workload.mask_of({.operation = operation, .parts = found->parts}));
  return *found;
}

SharedOrder checked_shared(const Mask& mask, const Problem& sizes = problem) {
  SharedOrder found = reorder(mask, sizes);
  CHECK(put_back(found.schedule.mask, found.order, found.order) == mask);
  CHECK(found.schedule.programs.at(0).microseconds <= found.given_us);
  CHECK(std::ranges::is_sorted(found.order) != found.pays);
  return found;
}

void check_fills(const Mask& mask, double least_fill, bool shared = false) {
  const double fill = tile_fill(shared ? checked_shared(mask).schedule.mask : checked(mask).held);
  CHECK(fill > least_fill);
  CHECK(fill > 1.3 * tile_fill(mask));
}

}  // namespace

TEST_CASE("square families fill their tiles, with orders of their own or a shared one") {
  const bool shared = GENERATE(false, true);
  SECTION("a dilated window") { check_fills(band(1500, 64, 7), 0.75, shared); }
  SECTION("with global tokens") {
    check_fills(pattern(R"("pattern": "longformer", "tokens": 1500, "window": 200, "dilation": 3,
                           "global_positions": [0, 499, 1000])"),
                0.65, shared);
  }
  SECTION("a dilation for each head") {
    check_fills(share_heads(std::vector{band(1200, 96, 2), band(1200, 96, 3)}, 4), 0.65, shared);
  }
  SECTION("a grid") { check_fills(neighbourhood(R"("tokens": 1890, "grid": [35, 54], "window": 9)"), 0.45, shared); }
  SECTION("a volume") {
    check_fills(neighbourhood(R"("tokens": 2160, "grid": [6, 12, 30], "window": 5)"), 0.35, shared);
  }
  SECTION("a shuffled band") {
    check_fills(band(1500, 64, 1).permuted(shuffled(1500, 0), shuffled(1500, 0)), 0.7, shared);
  }
  SECTION("a tree") { check_fills(draft_tree(0, 2000, 20), 0.5, shared); }
}

TEST_CASE("the phases of a dilated window each keep their own order") {
  const std::vector<uint32_t> order = checked(band(4096, 128, 4)).parts.at(0).queries;
  for (uint32_t at = 0; at < order.size(); ++at) REQUIRE(order[at] == at % 1024 * 4 + at / 1024);
}

TEST_CASE("a regular grid gets regular tiles") {
  const Mask mask = neighbourhood(R"("tokens": 2304, "grid": [48, 48], "window": 9)");
  // Squares of 4 x 4 queries reach 3 x 3 such squares of keys.
  CHECK(tile_fill(checked_shared(mask).schedule.mask) >= 81.0 / 144);
}

TEST_CASE("queries and keys may differ in number and in order") {
  check_fills(band(1500, 64, 1).permuted(shuffled(1100, 1), shuffled(1500, 2)), 0.7);
  check_fills(draft_tree(300, 2000, 20), 0.7);
  CHECK_THROWS_WITH(reorder(band(64, 4, 2).cropped(32, 64), problem), Catch::Contains("32 queries and 64 keys"));
}

TEST_CASE("a window plus a stride is split, and its window stays in place") {
  const Operation operation =
      GENERATE(Operation::attention, Operation::backward_keys, Operation::sddmm, Operation::spmm);
  const Reordered found = checked(window_and_stride(), problem, operation);
  REQUIRE(found.parts.size() == 2);
  CHECK(std::ranges::is_sorted(found.parts[0].queries));
  CHECK(tile_fill(found.held) > 0.6);
}

TEST_CASE("a window plus two strides takes three parts") {
  const Mask mask = unite(window_and_stride(), band(1850, 80, 23));
  const Reordered found = checked(mask);
  CHECK(found.parts.size() == 3);
  CHECK(tile_fill(found.held) > 3 * tile_fill(mask));
}

TEST_CASE("tokens with no pair come last") {
  const Mask mask = intersect(band(1500, 64, 5), pattern(R"("pattern": "documents", "tokens": 1500, "lengths": [1200],
                                                            "padding": 300)"));
  const Reordered found = checked(mask);
  REQUIRE(found.parts.size() == 1);
  CHECK(found.held.cropped(1200, 1200).live_pairs() == mask.live_pairs());
  CHECK(checked_shared(mask).pays);
}

TEST_CASE("a mask stays as it is where gathering would cost more than the order gains") {
  const Mask mask = band(2048, 32, 2);
  CHECK(checked(mask, {.batch = 64}).parts.empty());
  CHECK(checked_shared(mask, {.batch = 64}).pays);
  CHECK(checked(pattern(R"("pattern": "bigbird", "tokens": 1024)")).parts.empty());
}

TEST_CASE("parts are stored, and are refused if they do not fit the mask") {
  Schedule schedule = compile(window_and_stride(), problem, {.order = OrderKind::learned});
  const auto reloaded = [&] { return checked_schedule(decode_schedule_file(encode_schedule(schedule))); };
  std::vector<TokenPart>& parts = schedule.programs.at(0).parts;
  REQUIRE(parts.size() == 2);
  CHECK(reloaded().programs == schedule.programs);
  SECTION("a token twice") { parts[1].keys[0] = parts[1].keys[1]; }
  SECTION("another order") { std::swap(parts[1].keys[0], parts[1].keys[900]); }
  SECTION("an area of another size") { parts[0].area = band(64, 4, 1); }
  SECTION("no last part") { parts.pop_back(); }
  CHECK_THROWS_AS(reloaded(), InputError);
}

TEST_CASE("a quick compile takes the parts of another program, where they pay") {
  const Schedule schedule = compile(window_and_stride(), problem, {.order = OrderKind::learned});
  const auto parts_for = [&](Operation operation, int64_t block) {
    const Workload workload(operation, schedule.mask, block, problem, find_target("a100"));
    return compile_workload(workload, {}, schedule.programs).program.parts;
  };
  CHECK(parts_for(Operation::backward_keys, 1).size() == 2);
  CHECK(parts_for(Operation::spmm, 1) == schedule.programs.at(0).parts);
  CHECK(parts_for(Operation::spmm, 16).empty());
}

TEST_CASE("random masks keep every pair") {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const Mask blocks = random_mask(seed);
    const MaskShape& shape = blocks.shape();
    const TokenOrder queries = shuffled(shape.queries, seed);
    const Mask mask = blocks.permuted(queries, shuffled(shape.keys, seed));
    const int heads = static_cast<int>(shape.heads);
    checked(mask, {shape.batch > 1 ? static_cast<int>(shape.batch) : 64, heads, heads, 64, 64, DataType::fp32});
    if (const auto found = arrange(as_given(mask), false).chain)
      CHECK(put_back(found->mask, found->queries, found->keys) == mask);
    if (const auto gathered = gather_queries(blocks, queries))
      CHECK(*gathered == blocks.permuted(queries, as_given(blocks).keys));
    const auto [area, dense, rest] = peel(blocks);
    CHECK(unite(dense, rest) == blocks);
    CHECK(intersect(dense, rest).live_pairs() == 0);
  }
}

TEST_CASE("a mask that is too wide to read whole is ordered from a sample of its keys") {
  constexpr int64_t keys = 600'000;
  MaskBuilder builder({.queries = 96, .keys = keys});
  for (int64_t query = 0; query < 96; ++query) {
    std::vector<Interval> row;
    for (int64_t first = query % 3 * 1000; first < keys; first += 30'000) row.push_back({first, first + 1000});
    builder.add_rows(row);
  }
  const Mask mask = std::move(builder).finish();
  const TokenOrder order = order_queries(mask, as_given(mask).queries, Layout::chain, Grain::token);
  REQUIRE(order.size() == 96);
  for (size_t at = 0; at < order.size(); ++at) CHECK(order[at] % 3 == order[at / 32 * 32] % 3);
}

TEST_CASE("the result does not depend on the thread count") {
  const auto parts_with = [](int threads) {
    set_thread_count(threads);
    return checked(window_and_stride()).parts;
  };
  const std::vector<TokenPart> alone = parts_with(1);
  const std::vector<TokenPart> together = parts_with(5);
  set_thread_count(static_cast<int>(std::thread::hardware_concurrency()));
  CHECK(alone == together);
}
