#include "mask/settings.hpp"

#include <ranges>

#include "io/source.hpp"
#include "support/text.hpp"
#include "target/target.hpp"

namespace ziggs {
namespace {

constexpr int64_t max_batch = int64_t{1} << 26;
constexpr int64_t max_heads = int64_t{1} << 16;
constexpr int64_t max_dim = int64_t{1} << 16;

/// Calls `visit` with each integer option but the lengths, its JSON key and its limits.
template <class Visit>
void for_each_integer(PatternOptions& options, const Visit& visit) {
  visit(options.block, "block", 1, max_mask_tokens);
  visit(options.query_offset, "query_offset", -max_mask_tokens, max_mask_tokens);
  visit(options.batch, "batch", 1, max_batch);
  visit(options.heads, "heads", 1, max_heads);
  visit(options.kv_heads, "kv_heads", 1, max_heads);
  visit(options.head_dim, "head_dim", 1, max_dim);
  visit(options.value_dim, "value_dim", 1, max_dim);
}

template <class Value>
std::optional<Value> choice(const Fields& fields, std::string_view key,
                            std::initializer_list<std::pair<std::string_view, Value>> known) {
  const auto word = fields.text(key);
  if (!word) return std::nullopt;
  for (const auto& [name, value] : known) {
    if (name == lowercase(*word)) return value;
  }
  refuse(in_quotes(key), " is ", in_quotes(*word), ", but must be one of ", join(std::views::keys(known)), ".");
}

template <class Value, class Other>
void fill(std::optional<Value>& option, const std::optional<Other>& fallback) {
  if (!option && fallback) option = static_cast<Value>(*fallback);
}

}  // namespace

PatternOptions with_defaults(PatternOptions options, const Fields& fields) {
  if (const auto tokens = fields.integers("tokens", 1, max_mask_tokens)) {
    if (tokens->empty() || tokens->size() > 2) refuse("\"tokens\" must be one length, or [queries, keys].");
    if (!options.queries && !options.keys) {
      options.queries = tokens->front();
      options.keys = tokens->back();
    }
  }
  for_each_integer(options, [&](auto& option, std::string_view key, int64_t least, int64_t most) {
    fill(option, fields.integer(key, least, most));
  });
  fill(options.causal, fields.boolean("causal"));
  fill(options.invert, fields.boolean("invert"));
  fill(options.key, fields.text("key"));
  using enum MaskValues;
  using enum DataType;
  fill(options.values, choice<MaskValues>(fields, "values", {{"keep", keep}, {"additive", additive}}));
  fill(options.dtype, choice<DataType>(fields, "dtype",
                                       {{"bf16", bf16},
                                        {"fp16", fp16},
                                        {"fp32", DataType::fp32},
                                        {"bfloat16", bf16},
                                        {"float16", fp16},
                                        {"float32", DataType::fp32}}));
  return options;
}

PatternOptions checked(PatternOptions options) {
  const auto check = [](const auto& option, std::string_view name, int64_t least, int64_t most) {
    if (option && (*option < least || *option > most)) {
      refuse(name, " is ", *option, ", but the limits are ", least, " and ", most, ".");
    }
  };
  fill(options.keys, options.queries);
  fill(options.queries, options.keys);
  check(options.queries, "tokens", 1, max_mask_tokens);
  check(options.keys, "tokens", 1, max_mask_tokens);
  for_each_integer(options, check);
  return options;
}

int64_t query_offset_of(const PatternOptions& options, int64_t queries, int64_t keys) {
  if (!options.query_offset && queries != keys) {
    refuse("there are ", queries, " queries and ", keys, " keys, so the key position of the first query is needed. ",
           "Pass --query-offset 0 to align their starts, or --query-offset ", keys - queries, " to align their ends.");
  }
  return options.query_offset.value_or(0);
}

Problem problem_of(const PatternOptions& options, const MaskShape& shape) {
  if (shape.heads > max_heads) refuse("the mask has ", shape.heads, " heads, but the limit is ", max_heads, ".");
  Problem problem;
  problem.batch = options.batch.value_or(shape.batch);
  problem.heads = options.heads.value_or(shape.heads > 1 ? shape.heads : default_heads);
  problem.kv_heads = options.kv_heads.value_or(problem.heads);
  problem.head_dim = options.head_dim.value_or(problem.head_dim);
  problem.value_dim = options.value_dim.value_or(problem.head_dim);
  problem.dtype = options.dtype.value_or(problem.dtype);
  check_problem(problem, shape);
  return problem;
}

Problem parse_problem(const std::string& json, const MaskShape& shape) {
  const Fields fields = Fields::parse(json);
  fields.allow_only("batch, heads, kv_heads, head_dim, value_dim, dtype");
  return problem_of(with_defaults({}, fields), shape);
}

}  // namespace ziggs
