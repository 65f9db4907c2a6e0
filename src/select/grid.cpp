#include "select/grid.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/arguments.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

void check_range(const char* name, std::optional<int64_t> value, int64_t least) {
  if (value) check_size(name, *value, least, max_mask_tokens);
}

void check_shapes(const Axes& q, const Axes& k) {
  const auto require = [&](bool holds, const char* rule) {
    if (!holds) refuse("q has the shape ", show(q), " and k has ", show(k), ", but ", rule, ".");
  };
  require(std::ranges::min(q) > 0 && std::ranges::min(k) > 0, "no axis may be empty");
  require(q[0] == k[0] && q[3] == k[3], "their batches and their head dims must be equal");
  require(q[1] % k[1] == 0, "q's heads must be a multiple of k's");
  check_range("the number of queries", q[2], 1);
  check_range("the number of keys", k[2], 1);
}

void check_options(const SelectionOptions& options, int64_t queries, int64_t keys) {
  check_range("block", options.block, 1);
  check_range("top_k", options.top_k, 1);
  check_range("sink_blocks", options.sink_blocks, 0);
  check_range("local_blocks", options.local_blocks, 0);
  check_range("shortlist", options.shortlist, 1);
  check_range("query_offset", options.query_offset, -max_mask_tokens);
  if (!options.top_k && !options.mass) refuse("neither top_k nor mass is set. Give one of them, or both.");
  check_mass(options.mass);
  if (options.shortlist && options.top_k > options.shortlist) {
    refuse("shortlist is ", *options.shortlist, ", but it must be at least top_k, which is ", *options.top_k, ".");
  }
  if (options.scale && !std::isfinite(*options.scale)) refuse("scale is ", *options.scale, ", but it must be finite.");
  if (options.causal && options.local_blocks == 0) {
    refuse("local_blocks is 0, but a causal selection needs at least 1: scoring the queries' own blocks would read ",
           "keys that they cannot see.");
  }
  if (options.local_blocks > 0 && queries != keys && !options.query_offset) {
    refuse("there are ", queries, " queries and ", keys, " keys, so query_offset must give the key position of the ",
           "first query: 0 aligns their starts, and ", keys - queries, " their ends.",
           options.causal ? "" : " If queries have no position among the keys, set local_blocks to 0.");
  }
}

Interval block_tokens(int64_t index, int64_t block, int64_t tokens) {
  return {index * block, std::min((index + 1) * block, tokens)};
}

}  // namespace

void check_mass(std::optional<double> mass) {
  if (mass && !(*mass > 0 && *mass <= 1)) refuse("mass is ", *mass, ", but it must be above 0 and at most 1.");
}

SelectionGrid::SelectionGrid(const Axes& q_shape, const Axes& k_shape, const SelectionOptions& options)
    : options_(options), queries_(q_shape[2]), keys_(k_shape[2]) {
  check_shapes(q_shape, k_shape);
  check_options(options, queries_, keys_);
  options_.scale = options.scale.value_or(default_scale(q_shape[3]));
  head_group_ = q_shape[1] / k_shape[1];
  shape_ = {q_shape[0], q_shape[1], ceil_div(queries_, options.block), ceil_div(keys_, options.block)};
  check_budgets();
}

void SelectionGrid::check_budgets() const {
  int64_t forced = 0;
  for (int64_t index = 0; index < shape_[2]; ++index) forced = std::max<int64_t>(forced, row(index).forced());
  for (const auto& [name, budget] : {std::pair("top_k", options_.top_k), std::pair("shortlist", options_.shortlist)}) {
    if (budget && *budget < forced) {
      refuse(name, " is ", *budget, ", but it includes the sink and local blocks, and a row has ", forced, " of them.");
    }
  }
}

BlockRow SelectionGrid::row(int64_t number) const {
  return row(number, block_tokens(number % shape_[2], options_.block, queries_));
}

BlockRow SelectionGrid::row(int64_t number, Interval queries) const {
  const int64_t plane = number / shape_[2] * sharing_heads();
  const int64_t first_head = plane % shape_[1];
  return {{rule(), query_offset() + queries.begin, query_offset() + queries.end, shape_[3]},
          plane / shape_[1],
          first_head,
          first_head / head_group_,
          number % shape_[2],
          queries};
}

Interval SelectionGrid::keys(int64_t column) const { return block_tokens(column, options_.block, keys_); }

}  // namespace ziggs
