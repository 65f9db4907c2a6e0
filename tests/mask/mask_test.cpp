#include "ziggs/mask.hpp"

#include <algorithm>
#include <catch2/catch.hpp>
#include <numeric>
#include <random>

#include "tests/support/masks.hpp"
#include "ziggs/error.hpp"

namespace ziggs {
namespace {

std::vector<int64_t> shuffled(int64_t count, uint64_t seed) {
  std::vector<int64_t> order(count);
  std::ranges::iota(order, 0);
  std::shuffle(order.begin() + count / 2, order.end(), std::mt19937_64(seed));
  std::ranges::rotate(order, order.begin() + count / 3);
  return order;
}

TEST_CASE("a mask holds exactly the pairs that it was given") {
  const auto live = [](int64_t plane, int64_t query, int64_t key) {
    return (key < 40 && query > 3) || (query * 7 + key * 3 + plane) % 11 == 0;
  };
  const Mask mask = mask_from({2, 1, 37, 75}, live);
  int64_t pairs = 0;
  int64_t wrong = 0;
  for (int64_t row = 0; row < 74; ++row) {
    for (int64_t key = 0; key < 75; ++key) {
      pairs += live(row / 37, row % 37, key) ? 1 : 0;
      wrong += attends(mask, row / 37, row % 37, key) != live(row / 37, row % 37, key) ? 1 : 0;
    }
  }
  CHECK(wrong == 0);
  CHECK(mask.live_pairs() == pairs);
}

TEST_CASE("equal masks have equal contents however they were built") {
  const MaskShape shape{1, 2, 70, 50};
  MaskBuilder by_rows(shape);
  by_rows.add_rows(std::vector<Interval>{{0, 5}, {5, 20}, {32, 50}}, 140);

  MaskBuilder by_strips(shape);
  Piece narrow;
  narrow.fill(0xF);
  by_strips.intern(Piece{1});
  const uint32_t id = by_strips.add_strip(std::vector<Run>{{0, 1}, {1, 1, by_strips.intern(narrow)}, {2, 1}, {3, 9}});
  for (int strip = 1; strip < 10; ++strip) by_strips.repeat_strip(id);

  const Mask expected = mask_from(shape, [](int64_t, int64_t, int64_t key) { return key < 20 || key >= 32; });
  const Mask from_rows = std::move(by_rows).finish();
  const Mask from_strips = std::move(by_strips).finish();
  CHECK(from_rows == expected);
  CHECK(from_strips == expected);
  CHECK(expected.distinct_strips() == 2);
  CHECK(expected.row(1, 69) == std::vector<Interval>{{0, 20}, {32, 50}});
}

TEST_CASE("transposing, permuting and cropping follow their definitions") {
  const uint64_t seed = GENERATE(range(0, 25));
  CAPTURE(seed);
  const Mask mask = random_mask(seed);
  const auto [batch, heads, queries, keys] = mask.shape();
  CHECK(mask.transposed() ==
        mask_from({batch, heads, keys, queries}, [&](auto p, auto q, auto k) { return attends(mask, p, k, q); }));

  const auto rows = shuffled(queries, seed);
  const auto columns = shuffled(keys, seed + 1);
  CHECK(mask.permuted(rows, columns) ==
        mask_from(mask.shape(), [&](auto p, auto q, auto k) { return attends(mask, p, rows[q], columns[k]); }));

  const MaskShape corner{batch, heads, 1 + queries / 2, 1 + keys / 3};
  CHECK(mask.cropped(corner.queries, corner.keys) ==
        mask_from(corner, [&](auto p, auto q, auto k) { return attends(mask, p, q, k); }));
}

TEST_CASE("the longest mask is small when its rows repeat") {
  MaskBuilder builder({1, 1, max_mask_tokens, max_mask_tokens});
  builder.add_rows(std::vector<Interval>{{0, max_mask_tokens}}, max_mask_tokens);
  const Mask mask = std::move(builder).finish();
  CHECK(mask.distinct_strips() == 1);
  CHECK(mask.live_pairs() == max_mask_tokens * max_mask_tokens);
}

TEST_CASE("misuse of a mask or its builder throws") {
  CHECK_THROWS_AS(MaskBuilder({1, 1, 0, 5}), InputError);
  CHECK_THROWS_AS(MaskBuilder({1, 1, 5, max_mask_tokens + 1}), InputError);
  CHECK_THROWS_AS(MaskBuilder({INT64_MAX, INT64_MAX, 5, 5}), InputError);
  CHECK_THROWS_AS(MaskBuilder({1, 1, 5, 5}).add_rows({}, 6), Error);
  CHECK_THROWS_AS(MaskBuilder({1, 1, 5, 5}).add_rows(std::vector<Interval>{{3, 4}, {0, 1}}), Error);
  CHECK_THROWS_AS(MaskBuilder({1, 1, 5, 5}).finish(), Error);
  const Mask mask = mask_from({1, 1, 2, 2}, [](auto...) { return true; });
  CHECK_THROWS_AS(mask.cropped(3, 2), InputError);
  CHECK_THROWS_AS(mask.permuted(std::vector<int64_t>{0, 1}, std::vector<int64_t>{1, 1}), InputError);
}

}  // namespace
}  // namespace ziggs
