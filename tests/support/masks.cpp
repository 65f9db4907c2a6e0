#include "tests/support/masks.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>
#include <vector>

#include "support/math.hpp"

namespace ziggs {

Mask mask_from(MaskShape shape, const std::function<bool(int64_t plane, int64_t query, int64_t key)>& live) {
  MaskBuilder builder(shape);
  for (int64_t plane = 0; plane < shape.planes(); ++plane) {
    for (int64_t query = 0; query < shape.queries; ++query) {
      std::vector<Interval> keys;
      for (int64_t key = 0; key < shape.keys; ++key) {
        const int64_t begin = key;
        while (key < shape.keys && live(plane, query, key)) ++key;
        if (key > begin) keys.push_back({begin, key});
      }
      builder.add_rows(keys);
    }
  }
  return std::move(builder).finish();
}

Mask random_mask(uint64_t seed, int64_t longest) {
  std::mt19937_64 engine(seed);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(engine() % bound); };
  const auto one_in = [&](int64_t odds) { return below(odds) == 0; };

  constexpr std::array<int64_t, 10> blocks{1, 1, 4, 16, 16, 24, 32, 32, 64, 128};
  const int64_t block = blocks[below(blocks.size())];
  const auto length = [&] {
    const int64_t tokens = 1 + below(longest);
    return one_in(2) ? tokens : round_up(tokens, block);
  };
  MaskShape shape{one_in(4) ? 2 : 1, one_in(2) ? 2 + below(3) : 1, length(), 0};
  shape.keys = one_in(3) ? length() : shape.queries;

  const int64_t rows = ceil_div(shape.queries, block);
  const int64_t columns = ceil_div(shape.keys, block);
  const int64_t percent = std::array{0, 5, 20, 50, 100}[below(5)];
  const int64_t window = percent == 0 || one_in(2) ? 1 + below(1 + columns / 4) : 0;
  const int64_t globals = one_in(3) ? 1 + columns / 32 : 0;
  std::vector<char> cells;
  for (int64_t row = 0; row < shape.planes() * rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const bool live =
          below(100) < percent || std::abs(row % rows - column) < window || std::min(row % rows, column) < globals;
      cells.push_back(live ? 1 : 0);
    }
  }

  const auto gap = [&](int64_t tokens) {
    const int64_t begin = below(tokens);
    return Interval{begin, one_in(3) ? begin + 1 + below(40) : begin};
  };
  const Interval empty_rows = gap(shape.queries);
  const Interval dead_keys = gap(shape.keys);
  const bool causal = one_in(3);
  const bool nothing = one_in(20);
  return mask_from(shape, [&, live = cells.data()](int64_t plane, int64_t query, int64_t key) {
    if (nothing || (causal && key > query + shape.keys - shape.queries)) return false;
    if (query >= empty_rows.begin && query < empty_rows.end) return false;
    if (key >= dead_keys.begin && key < dead_keys.end) return false;
    return live[(plane * rows + query / block) * columns + key / block] != 0;
  });
}

bool attends(const Mask& mask, int64_t plane, int64_t query, int64_t key) {
  const auto runs = mask.runs(mask.strip_ids(plane)[query / piece_tokens]);
  const int64_t column = key / piece_tokens;
  const auto run = std::ranges::partition_point(runs, [&](const Run& r) { return r.first + r.count <= column; });
  if (run == runs.end() || run->first > column) return false;
  return (mask.pieces()[run->piece][query % piece_tokens] >> key % piece_tokens & 1) != 0;
}

}  // namespace ziggs
