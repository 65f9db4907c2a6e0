#include <catch2/catch.hpp>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "select/summary.hpp"
#include "tests/select/inputs.hpp"
#include "tests/support/masks.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

using Columns = std::vector<int64_t>;
using Tokens = std::vector<std::vector<float>>;

Tokens tokens_of(const HostTensor& tensor, int64_t item, int64_t head, int64_t first, int64_t count) {
  Tokens tokens;
  for (int64_t token = std::max<int64_t>(first, 0); token < std::min(first + count, tensor.view.shape[2]); ++token) {
    tokens.push_back(tensor.row(item, head, token));
  }
  return tokens;
}

/// Query by query, with no summaries: each dim adds the mean or the most of its products with the keys.
double score_by_definition(const Tokens& queries, const Tokens& keys, const SelectionOptions& options) {
  double sum = 0;
  for (const auto& query : queries) {
    for (size_t dim = 0; dim < query.size(); ++dim) {
      double total = 0;
      double most = -INFINITY;
      for (const auto& key : keys) {
        const double product = double{*options.scale} * query[dim] * key[dim];
        total += product;
        most = std::max(most, product);
      }
      sum += options.score == BlockScore::mean ? total / static_cast<double>(keys.size()) : most;
    }
  }
  return sum / static_cast<double>(queries.size());
}

Columns row_by_definition(const SelectionInputs& inputs, const SelectionOptions& options, int64_t item, int64_t head,
                          int64_t index) {
  const int64_t block = options.block;
  const int64_t group = inputs.q.view.shape[1] / inputs.k.view.shape[1];
  const int64_t first = *options.query_offset + index * block;
  const int64_t end = first + std::ssize(tokens_of(inputs.q, item, head, index * block, block));
  const int64_t pooled = index * block - (options.causal && !options.look_ahead ? block - 1 : 0);
  const int64_t reach = (options.local_blocks - 1) * block;
  std::set<int64_t> kept;
  std::vector<Tokens> keys;
  for (int64_t key = 0; key < inputs.k.view.shape[2] && (!options.causal || key < end); key += block) {
    const bool local = options.local_blocks > 0 && key + block + reach > first && key - reach < end;
    if (local || key < options.sink_blocks * block) kept.insert(key / block);
    if (!options.causal || key + block <= first) keys.push_back(tokens_of(inputs.k, item, head / group, key, block));
  }

  const int64_t heads = options.share_heads ? group : 1;
  std::vector<double> key_weights(keys.size());
  for (int64_t voter = head / heads * heads; voter < (head / heads + 1) * heads; ++voter) {
    std::vector<double> weights;
    double sum = 0;
    for (const Tokens& page : keys) {
      weights.push_back(std::exp(score_by_definition(tokens_of(inputs.q, item, voter, pooled, block), page, options)));
      sum += weights.back() * static_cast<double>(page.size());
    }
    for (size_t at = 0; at < keys.size(); ++at) key_weights[at] += weights[at] / sum / static_cast<double>(heads);
  }

  Columns order(keys.size());
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t column) { return key_weights[column]; });
  for (const int64_t next : order) {
    double mass = 0;
    for (const int64_t column : order) {
      if (kept.contains(column)) mass += key_weights[column] * static_cast<double>(keys[column].size());
    }
    if (std::ssize(kept) < options.top_k.value_or(INT64_MAX) && mass < options.mass.value_or(2)) kept.insert(next);
  }
  return {kept.begin(), kept.end()};
}

Columns best_of(const std::vector<float>& scores, const SelectionOptions& options) {
  return selected(SelectionInputs(scores), single_tokens(options)).row(0, 0, 0);
}

}  // namespace

TEST_CASE("selection follows its definition on random problems") {
  for (int seed = 0; seed < 96; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto pick = [&](int least, int most) { return least + static_cast<int64_t>(random() % (most - least + 1)); };
    const SelectionInputs inputs({pick(1, 2), 4, pick(1, 14), 5}, int64_t{1} << pick(0, 2), pick(20, 60),
                                 static_cast<DataType>(pick(0, 2)));
    const bool causal = seed % 2 == 0;
    SelectionOptions options{.block = pick(2, 5),
                             .score = seed / 2 % 2 == 0 ? BlockScore::mean : BlockScore::min_max,
                             .sink_blocks = pick(0, 2),
                             .local_blocks = pick(causal, 2),
                             .causal = causal,
                             .query_offset = pick(-12, 60),
                             .share_heads = seed / 4 % 2 == 0,
                             .scale = pick(0, 3) == 0 ? -0.2F : 0.3F,
                             .look_ahead = seed / 8 % 2 == 0};
    if (seed % 3 != 0) options.top_k = options.sink_blocks + 2 * options.local_blocks + pick(1, 3);
    if (seed % 3 != 1) options.mass = 0.1 * static_cast<double>(pick(3, 9)) + 0.01;
    const BlockFlags kept = selected(inputs, options);
    for_each_row(kept.shape, [&](int64_t item, int64_t head, int64_t index) {
      REQUIRE(kept.row(item, head, index) == row_by_definition(inputs, options, item, head, index));
    });

    const Mask mask = selection_mask({inputs.q.view, inputs.k.view, kept.data()}, options);
    const MaskShape shape{kept.shape[0], 4, inputs.q.view.shape[2], inputs.k.view.shape[2]};
    REQUIRE(
        mask == mask_from(shape, [&](int64_t plane, int64_t query, int64_t key) {
          return kept.data()[(plane * kept.shape[2] + query / options.block) * kept.shape[3] + key / options.block] &&
                 (!causal || key <= query + *options.query_offset);
        }));
  }
}

TEST_CASE("for one query, the min-max score bounds the score of every key") {
  const SelectionInputs inputs({1, 1, 20, 8}, 1, 16);
  const BlockSummary range = summarise_keys({inputs.k.view, 0, 0, {0, 16}}, BlockScore::min_max);
  for (int64_t query = 0; query < 20; ++query) {
    const float scale = query % 2 == 0 ? 1 : -1;
    const BlockSummary parts = summarise_queries({inputs.q.view, 0, 0, {query, query + 1}}, BlockScore::min_max, scale);
    const std::vector<float> row = inputs.q.row(0, 0, query);
    for (const auto& key : tokens_of(inputs.k, 0, 0, 0, 16)) {
      CHECK(block_score(parts, range, ScorePrecision::fp32) >=
            scale * std::inner_product(row.begin(), row.end(), key.begin(), 0.0));
    }
  }
}

TEST_CASE("a causal row depends on no token that one of its queries cannot see") {
  const SelectionOptions options{.block = 4,
                                 .score = GENERATE(BlockScore::mean, BlockScore::min_max),
                                 .top_k = 6,
                                 .mass = 0.8,
                                 .causal = true,
                                 .query_offset = GENERATE(24, 27),
                                 .share_heads = GENERATE(false, true),
                                 .shortlist = GENERATE(std::optional<int64_t>(), std::optional<int64_t>(6))};
  const SelectionInputs inputs({1, 2, 22, 8}, 1, 52);
  const BlockFlags before = selected(inputs, options);
  for (int64_t index = before.shape[2] - 1; index >= 0; --index) {
    for (int64_t key = (*options.query_offset / 4 + index) * 4; key < 52; ++key) {
      write_row(inputs.k.view, 0, 0, key, std::vector<float>(8, key % 8 < 4 ? NAN : 1e4F));
    }
    for (int64_t query = index * 4 + 1; query < 22; ++query) {
      for (const int64_t head : {0, 1}) write_row(inputs.q.view, 0, head, query, std::vector<float>(8, NAN));
    }
    const BlockFlags after = selected(inputs, options);
    for (const int64_t head : {0, 1}) CHECK(after.row(0, head, index) == before.row(0, head, index));
  }
}

TEST_CASE("ties, extreme scores and NaN have a defined selection") {
  CHECK(best_of({2, 2, 2, 2}, {.top_k = 2}) == Columns{0, 1});
  CHECK(best_of({2, 2, 2, 2}, {.mass = 0.7}) == Columns{0, 1, 2});
  CHECK(best_of({1, 2}, {.top_k = 5}) == Columns{0, 1});
  CHECK(best_of({-3e30F, 1e30F, -2e30F}, {.top_k = 2}) == Columns{1, 2});
  CHECK(best_of({-3e30F, 1e30F, -2e30F}, {.mass = 0.999}) == Columns{1});
  CHECK(best_of({-3e30F, 1e30F, -2e30F}, {.mass = 1}) == Columns{0, 1, 2});
  CHECK(best_of({1, 9, NAN}, {.mass = 0.5}) == Columns{0, 1, 2});
  CHECK(best_of({0, 0, 0}, {.top_k = 1, .shortlist = 2}) == Columns{0});

  const SelectionInputs inputs({1, 1, 2, 2, NAN, 0, 3, 3}, 2);
  SelectionOptions options = single_tokens({.score = GENERATE(BlockScore::mean, BlockScore::min_max),
                                            .top_k = 2,
                                            .share_heads = GENERATE(false, true),
                                            .shortlist = 3});
  options.block = 2;
  CHECK(selected(inputs, options).row(0, 1, 0) == Columns{2, 3});
}

TEST_CASE("the shortlist is made in 8 bits and ranked in full precision") {
  // The second dim sets each key's step to 1, so the first three scores all round to 5.
  const SelectionInputs inputs({5.1F, 5.2F, 5.3F, 1});
  for (int64_t key = 0; key < 4; ++key) write_element(inputs.k.view, inputs.k.view.offset(0, 0, key) + 1, 127);
  for (const int64_t shortlist : {1, 2, 3}) {
    CHECK(selected(inputs, single_tokens({.top_k = 1, .shortlist = shortlist})).row(0, 0, 0) == Columns{shortlist - 1});
  }
  // Block 1 has half of the shortlist's mass, but only a third of the row's.
  CHECK(selected(inputs, single_tokens({.mass = 0.45, .shortlist = 2})).row(0, 0, 0) == Columns{0, 1});
}

TEST_CASE("bad arguments to a selection are refused by name") {
  const SelectionInputs inputs({1, 4, 32, 8}, 2, 32);
  const SelectionOptions good{.block = 4, .top_k = 4};
  const BlockFlags kept(inputs, good);
  const auto refuses = [&](const char* message,
                           const std::function<void(SelectionArguments&, SelectionOptions&)>& change) {
    SelectionArguments arguments{inputs.q.view, inputs.k.view, kept.data()};
    SelectionOptions options = good;
    change(arguments, options);
    CHECK_THROWS_WITH(select_blocks_on_cpu(arguments, options), Contains(message));
  };
  refuses("k has [1, 3, 32, 8], but q's heads", [](auto& given, auto&) { given.k.shape[1] = 3; });
  refuses("head dims must be equal", [](auto& given, auto&) { given.k.shape[3] = 4; });
  refuses("no axis may be empty", [](auto& given, auto&) { given.k.shape[1] = 0; });
  refuses("0 aligns their starts, and 24 their ends", [](auto& given, auto&) { given.q.shape[2] = 8; });
  refuses("k is fp16", [](auto& given, auto&) { given.k.dtype = DataType::fp16; });
  refuses("q is null", [](auto& given, auto&) { given.q.data = nullptr; });
  refuses("kept is null", [](auto& given, auto&) { given.kept = nullptr; });
  refuses("block is 0", [](auto&, auto& options) { options.block = 0; });
  refuses("neither top_k nor mass", [](auto&, auto& options) { options.top_k.reset(); });
  refuses("mass is 90", [](auto&, auto& options) { options.mass = 90; });
  refuses("mass is nan", [](auto&, auto& options) { options.mass = NAN; });
  refuses("scale is inf", [](auto&, auto& options) { options.scale = INFINITY; });
  refuses("shortlist is 3, but it must be at least top_k, which is 4",
          [](auto&, auto& options) { options.shortlist = 3; });
  refuses("top_k is 4, but it includes the sink and local blocks, and a row has 6",
          [](auto&, auto& options) { options.local_blocks = 3; });
  refuses("local_blocks is 0", [](auto&, auto& options) { options = {.top_k = 4, .local_blocks = 0, .causal = true}; });
}
