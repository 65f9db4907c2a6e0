// Generators over a line of tokens. docs/patterns.md gives each one's definition and origin.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "io/source.hpp"
#include "mask/rule.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr int64_t default_block = 64;
constexpr int64_t max_seed = int64_t{1} << 52;

int64_t count(const Fields& fields, std::string_view key, int64_t least, std::optional<int64_t> fallback = {}) {
  if (!fallback) fields.require(key);
  return fields.integer(key, least, max_mask_tokens).value_or(fallback.value_or(0));
}

/// A count of tokens that makes whole units.
int64_t multiple(const Fields& fields, std::string_view key, int64_t unit, std::string_view unit_name) {
  const int64_t tokens = count(fields, key, 1);
  if (tokens % unit != 0) {
    refuse(in_quotes(key), " is ", tokens, " tokens, which is no multiple of ", unit_name, ", ", unit, ".");
  }
  return tokens;
}

/// The keys at up to `left` steps before a position and `right` steps after it.
void add_window(RowKeys& row, int64_t position, int64_t left, int64_t right, int64_t dilation) {
  row.add_every(dilation, position - left * dilation, position + right * dilation + 1);
}

Rule causal(const Fields& /*fields*/, const Frame& frame) {
  return {.add_keys = [=](int64_t, int64_t, RowKeys& row) { row.add(0, frame.keys); },
          .band_tokens = max_mask_tokens,
          .causality = Causality::always};
}

Rule sliding_window(const Fields& fields, const Frame& /*frame*/) {
  const bool trailing = fields.has("window");
  if (trailing == (fields.has("left") || fields.has("right"))) {
    refuse(R"(give either "window", the keys up to and with the query, or "left" and "right", the keys on each side.)");
  }
  const int64_t left = trailing ? count(fields, "window", 1) - 1 : count(fields, "left", 0);
  const int64_t right = trailing ? 0 : count(fields, "right", 0);
  const int64_t dilation = count(fields, "dilation", 1, 1);
  return {
      .add_keys = [=](int64_t, int64_t position, RowKeys& row) { add_window(row, position, left, right, dilation); },
      .causality = trailing ? Causality::always : Causality::on_request};
}

Rule sinks(const Fields& fields, const Frame& /*frame*/) {
  const auto add_keys = [sinks = count(fields, "sinks", 0), window = count(fields, "window", 1)](
                            int64_t, int64_t position, RowKeys& row) {
    row.add(0, sinks);
    row.add(position + 1 - window, position + 1);
  };
  return {.add_keys = add_keys, .causality = Causality::always};
}

Rule longformer(const Fields& fields, const Frame& frame) {
  const int64_t window = count(fields, "window", 0, 512);
  if (window % 2 != 0) refuse("\"window\" is ", window, ", but must be even, since half of it lies on each side.");
  const int64_t dilation = count(fields, "dilation", 1, 1);
  auto positions = fields.integers("global_positions", 0, frame.keys - 1).value_or(std::vector<int64_t>{});
  std::ranges::sort(positions);
  const int64_t leading = count(fields, "global_tokens", 0, fields.has("global_positions") ? 0 : 1);
  return {[=](int64_t, int64_t position, RowKeys& row) {
    if (position < leading || std::ranges::binary_search(positions, position)) return row.add(0, frame.keys);
    row.add(0, leading);
    for (const int64_t global : positions) row.add(global, global + 1);
    add_window(row, position, window / 2, window / 2, dilation);
  }};
}

Rule bigbird(const Fields& fields, const Frame& frame) {
  const int64_t block = frame.block.value_or(default_block);
  const int64_t window = count(fields, "window_blocks", 1, 3);
  if (window % 2 == 0) refuse("\"window_blocks\" is ", window, ", but must be odd, to centre on the query's block.");
  const int64_t random = count(fields, "random_blocks", 0, 3);
  const int64_t head_end = count(fields, "first_global_blocks", 0, 1) * block;
  const int64_t tail_begin = round_up(frame.keys, block) - count(fields, "last_global_blocks", 0, 1) * block;
  const int64_t seed = fields.integer("seed", 0, max_seed).value_or(0);
  const auto add_keys = [=](int64_t head, int64_t position, RowKeys& row) {
    if (position < head_end || position >= tail_begin) return row.add(0, frame.keys);
    const int64_t own = position / block;
    row.add(0, head_end);
    row.add((own - window / 2) * block, (own + window / 2 + 1) * block);
    row.add(tail_begin, frame.keys);
    row.add_random_blocks(block, random, mix_seed({seed, head, own}));
  };
  return {.add_keys = add_keys, .cell_tokens = block, .per_head = fields.boolean("per_head").value_or(false)};
}

Rule fixed(const Fields& fields, const Frame& frame) {
  const int64_t block = frame.block.value_or(1);
  const int64_t stride = multiple(fields, "stride", block, "the block");
  const int64_t summary = multiple(fields, "summary", block, "the block");
  if (summary > stride) refuse("\"summary\" is ", summary, " tokens, which is more than the stride, ", stride, ".");
  const auto add_keys = [=](int64_t head, int64_t position, RowKeys& row) {
    row.add_every(stride, stride - (head % (stride / summary) + 1) * summary, frame.keys, summary);
    row.add(position / stride * stride, (position / stride + 1) * stride);
  };
  return {.add_keys = add_keys,
          .cell_tokens = block,
          .band_tokens = stride,
          .per_head = fields.boolean("per_head").value_or(false),
          .causality = Causality::by_default};
}

Rule strided(const Fields& fields, const Frame& frame) {
  const int64_t block = frame.block.value_or(1);
  const int64_t stride = multiple(fields, "stride", block, "the block");
  const auto add_keys = [=](int64_t, int64_t position, RowKeys& row) {
    const int64_t own = position / block * block;
    row.add_every(stride, own % stride, frame.keys, block);
    row.add(own - stride, own + stride);
  };
  return {.add_keys = add_keys, .cell_tokens = block, .causality = Causality::by_default};
}

Rule phi3(const Fields& fields, const Frame& frame) {
  const int64_t block = frame.block.value_or(default_block);
  const int64_t local = count(fields, "local_blocks", 1, 16);
  const int64_t stride = count(fields, "vertical_stride", 1, 8);
  const int64_t head_step = std::max<int64_t>(1, stride / frame.heads);
  const auto add_keys = [=](int64_t head, int64_t position, RowKeys& row) {
    const int64_t end = (position / block + 1) * block;
    row.add_every(stride * block, (stride - 1 - head * head_step % stride) * block, end - local * block, block);
    row.add(end - local * block, end);
  };
  return {.add_keys = add_keys,
          .cell_tokens = block,
          .per_head = fields.boolean("per_head").value_or(true),
          .causality = Causality::always};
}

Rule butterfly(const Fields& fields, const Frame& frame) {
  const int64_t block = frame.block.value_or(default_block);
  const int64_t span = count(fields, "span_blocks", 1, max_mask_tokens);
  if (!std::has_single_bit<uint64_t>(span)) refuse("\"span_blocks\" is ", span, ", but must be a power of two.");
  const int64_t global_end = count(fields, "global_blocks", 0, 0) * block;
  const auto add_keys = [=](int64_t, int64_t position, RowKeys& row) {
    const int64_t own = position / block;
    row.add(0, position < global_end ? frame.keys : global_end);
    for (int64_t bit = 0; bit < span; bit = std::max<int64_t>(1, 2 * bit)) {
      row.add((own ^ bit) * block, ((own ^ bit) + 1) * block);
    }
  };
  return {.add_keys = add_keys, .cell_tokens = block};
}

Rule documents(const Fields& fields, const Frame& frame) {
  fields.require("lengths");
  std::vector<int64_t> starts{0};
  for (const int64_t length : fields.integers("lengths", 0, max_mask_tokens).value_or(std::vector<int64_t>{})) {
    starts.push_back(starts.back() + length);
  }
  const int64_t padding = count(fields, "padding", 0, 0);
  if (starts.back() + padding != frame.keys) {
    refuse(R"("lengths" add up to )", starts.back(), R"( and "padding" is )", padding, ", but there are ", frame.keys,
           " tokens.");
  }
  return {[=](int64_t, int64_t position, RowKeys& row) {
    const auto next = std::ranges::upper_bound(starts, position);
    if (next != starts.end()) row.add(next[-1], *next);
  }};
}

Rule prefix_lm(const Fields& fields, const Frame& /*frame*/) {
  return {[prefix = count(fields, "prefix", 0)](int64_t, int64_t position, RowKeys& row) {
    row.add(0, std::max(prefix, position + 1));
  }};
}

Rule random_blocks(const Fields& fields, const Frame& frame) {
  const int64_t block = frame.block.value_or(default_block);
  fields.require("density");
  const auto blocks = static_cast<double>(ceil_div(frame.keys, block));
  const int64_t others = std::max<int64_t>(0, std::llround(fields.fraction("density").value_or(0) * blocks) - 1);
  const int64_t seed = fields.integer("seed", 0, max_seed).value_or(0);
  const auto add_keys = [=](int64_t head, int64_t position, RowKeys& row) {
    const int64_t own = position / block;
    row.add(own * block, (own + 1) * block);
    row.add_random_blocks(block, others, mix_seed({seed, head, own}));
  };
  return {.add_keys = add_keys, .cell_tokens = block, .per_head = fields.boolean("per_head").value_or(false)};
}

}  // namespace

std::span<const Generator> sequence_generators() {
  static constexpr auto generators = std::to_array<Generator>({
      {"causal", "", causal},
      {"sliding_window", "window, left, right, dilation", sliding_window},
      {"sinks", "sinks, window", sinks},
      {"longformer", "window, dilation, global_tokens, global_positions", longformer},
      {"bigbird", "window_blocks, random_blocks, first_global_blocks, last_global_blocks, seed, per_head", bigbird},
      {"fixed", "stride, summary, per_head", fixed},
      {"strided", "stride", strided},
      {"phi3", "local_blocks, vertical_stride, per_head", phi3},
      {"butterfly", "span_blocks, global_blocks", butterfly},
      {"documents", "lengths, padding", documents},
      {"prefix_lm", "prefix", prefix_lm},
      {"random", "density, seed, per_head", random_blocks},
  });
  return generators;
}

}  // namespace ziggs
