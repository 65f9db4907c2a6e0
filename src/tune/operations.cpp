#include "tune/operations.hpp"

#include "cpu/arguments.hpp"
#include "decode/arguments.hpp"
#include "mask/algebra.hpp"
#include "mask/dynamic.hpp"
#include "report/text.hpp"
#include "select/topk.hpp"
#include "support/math.hpp"
#include "ziggs/blocks.hpp"

namespace ziggs {
namespace {

/// What Python gives documents.
constexpr int document_block = 64;

/// An address that passes the checks of arguments, which read nothing.
template <class Element = void>
Element* unset() {
  alignas(16) static std::array<char, 16> memory{};
  return reinterpret_cast<Element*>(memory.data());
}

/// With one head for each key/value head, or one for all, if they are equal: such heads share their loads.
Mask with_fewest_heads(const Mask& mask, const Problem& problem) {
  const int64_t heads = mask.shape().heads;
  for (const int64_t group : {heads, int64_t{problem.head_group()}}) {
    if (heads == 1) break;
    std::vector<int64_t> leaders(heads);
    for (int64_t head = 0; head < heads; ++head) leaders[head] = head / group * group;
    if (select_heads(mask, leaders) != mask) continue;
    leaders.erase(std::ranges::unique(leaders).begin(), leaders.end());
    return select_heads(mask, leaders);
  }
  return mask;
}

}  // namespace

std::vector<int32_t> falling_lengths(int64_t count, int64_t longest, std::optional<int64_t> shortest) {
  std::vector<int32_t> all(count);
  for (int64_t at = 0; at < count; ++at) {
    all[at] =
        static_cast<int32_t>(longest - (longest - shortest.value_or(longest)) * at / std::max<int64_t>(count - 1, 1));
  }
  return all;
}

DecodeArguments DecodeSizes::arguments() const {
  check_decode_problem(problem);
  check_size("the length of the shortest request", shortest.value_or(tokens), 1, tokens);
  check_size("the number of queries in a request", queries, 1, shortest.value_or(tokens));
  const int64_t width = ceil_div(tokens, page);
  check_size("the number of pages", requests * width, 1, INT32_MAX);
  const auto rows = [&](int64_t dim) {
    return Tensor::contiguous(unset(), problem.dtype, {1, heads, requests * queries, dim});
  };
  const auto pages = [&](int64_t dim) {
    const Tensor all = Tensor::contiguous(unset(), problem.dtype, {requests * width, kv_heads, page, dim});
    return PagedTensor{all.data, problem.fp8_pages, all.shape, all.strides};
  };
  DecodeArguments arguments{rows(problem.head_dim),
                            pages(problem.head_dim),
                            pages(problem.value_dim),
                            {requests, unset<int32_t>(), width, unset<int32_t>()},
                            rows(problem.value_dim)};
  checked_tables(arguments, problem);
  if (kept_pages) {
    arguments.selection = unset<int32_t>();
    arguments.selection_width =
        selection_width({.q = arguments.q, .page = page, .requests = arguments.requests, .top_k = *kept_pages});
  }
  return arguments;
}

PageSelectionArguments DecodeSizes::selection_arguments() const {
  const DecodeArguments decode = arguments();
  Axes shape = decode.k.shape;
  shape[2] = score == BlockScore::mean ? 1 : 2;
  return {.q = decode.q,
          .summaries = ConstTensor::contiguous(unset(), problem.dtype, shape),
          .page = page,
          .requests = decode.requests,
          .top_k = kept_pages.value_or(0),
          .selection = unset<int32_t>()};
}

TopkArguments TopkSizes::arguments() const {
  const TopkArguments arguments{.scores = ScoreRows::matrix(unset(), dtype, rows, columns),
                                .k = k,
                                .sorted = sorted,
                                .values = unset(),
                                .indices = unset<int64_t>(),
                                .steps = steps};
  check_topk(arguments);
  check_size("the length of the shortest row", shortest.value_or(columns), 1, columns);
  return arguments;
}

SelectionArguments SelectionSizes::arguments() const {
  const auto tensor = [&](int64_t heads) {
    return ConstTensor::contiguous(unset(), problem.dtype, {problem.batch, heads, tokens, problem.head_dim});
  };
  const SelectionArguments arguments{tensor(problem.heads), tensor(problem.kv_heads), unset<bool>()};
  selection_shape(arguments.q.shape, arguments.k.shape, options);
  return arguments;
}

SampleMask::SampleMask(Pattern pattern, std::optional<int64_t> query_offset)
    : pattern_(std::move(pattern)),
      block_(pattern_.cell_tokens == 1 ? document_block : static_cast<int>(pattern_.cell_tokens)) {
  check_dynamic_block(block_);
  const Mask mask = with_fewest_heads(pattern_.mask, pattern_.problem);
  const auto [batch, heads, queries, keys] = mask.shape();
  const auto equals_pattern = [&] { return to_mask(at(bytes_.data()), block_, queries, keys, query_offset_) == mask; };
  const auto fits = [&](int64_t causal_offset) {
    form_.causal = false;
    query_offset_ = 0;
    if (equals_pattern()) return true;
    form_.causal = true;
    query_offset_ = causal_offset;
    return equals_pattern();
  };
  read_blocks(mask);
  if (fits(query_offset.value_or(keys - queries))) return;
  if (heads == 1 && queries == keys) {
    read_documents();
    if (fits(0)) return;
  }
  refuse("a dynamic mask is whole blocks or documents, causal or not, but this is neither. Tune it without --dynamic.");
}

void SampleMask::read_blocks(const Mask& mask) {
  const BlockLayout layout(mask, block_);
  const MaskShape& shape = mask.shape();
  const auto columns = ceil_div<int64_t>(shape.keys, block_);
  form_ = {MaskForm::blocks, nullptr, {shape.batch, shape.heads, layout.block_rows(), columns}};
  const std::span<const int64_t> offsets = layout.row_offsets();
  bytes_.assign((offsets.size() - 1) * columns, std::byte{0});
  for (size_t row = 0; row + 1 < offsets.size(); ++row) {
    for (int64_t live = offsets[row]; live < offsets[row + 1]; ++live)
      bytes_[row * columns + layout.columns()[live]] = std::byte{1};
  }
}

/// A document starts at each query whose first key is itself, and the last ends with the last query that has a key.
void SampleMask::read_documents() {
  const MaskShape& shape = pattern_.mask.shape();
  std::vector<std::vector<int32_t>> items(shape.batch);
  size_t width = 0;
  for (int64_t item = 0; item < shape.batch; ++item) {
    int32_t end = 0;
    for (int32_t query = 0; query < shape.queries; ++query) {
      const std::vector<Interval> keys = pattern_.mask.row(shape.plane(item, 0), query);
      if (keys.empty()) continue;
      if (keys.front().begin == query) items[item].push_back(query);
      end = query + 1;
    }
    items[item].push_back(end);
    width = std::max(width, items[item].size());
  }
  form_ = {MaskForm::documents, nullptr, {shape.batch, 1, 1, static_cast<int64_t>(width)}};
  bytes_.clear();
  for (std::vector<int32_t>& offsets : items) {
    offsets.resize(width, offsets.back());
    std::ranges::copy(std::as_bytes(std::span(offsets)), std::back_inserter(bytes_));
  }
}

std::string summarise(const Measurement& measurement) {
  const Verdict& verdict = measurement.verdict;
  std::string text = concat(format_time(verdict.microseconds), ", ",
                            format_number(verdict.microseconds / measurement.floor_us), " times the floor. ");
  if (measurement.recall) text += concat("Its recall is ", format_number(100 * *measurement.recall), "%. ");
  if (!measurement.choice) return text + "It has nothing to tune.";
  text += concat("The best of ", verdict.candidates, " is ", verdict.name);
  if (verdict.winner == 0) return text + ", which is the default.";
  return concat(text, ". The default ", verdict.default_us ? "takes " + format_time(*verdict.default_us) : "failed",
                ".");
}

}  // namespace ziggs
