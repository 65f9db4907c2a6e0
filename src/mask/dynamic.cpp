#include "mask/dynamic.hpp"

#include <algorithm>

#include "mask/algebra.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

Mask read_documents(const DynamicMask& mask, int64_t tokens) {
  MaskBuilder builder({mask.shape[0], 1, tokens, tokens});
  for (int64_t item = 0; item < mask.shape[0]; ++item) {
    const int32_t* offsets = static_cast<const int32_t*>(mask.data) + item * mask.shape[3];
    int64_t done = 0;
    for (int64_t at = 0; at < mask.shape[3]; done = offsets[at++]) {
      if (offsets[at] < done || offsets[at] > tokens) {
        refuse("offset ", at, " of batch item ", item, " is ", offsets[at], ", but it must be from ", done, " to ",
               tokens, ".");
      }
      const Interval document{done, offsets[at]};
      if (document.end > done) builder.add_rows({&document, at == 0 ? size_t{0} : size_t{1}}, document.end - done);
    }
    builder.add_rows({}, tokens - done);
  }
  return std::move(builder).finish();
}

Mask read_cells(const DynamicMask& mask, int64_t columns) {
  const auto [batch, heads, rows, width] = mask.shape;
  MaskBuilder builder({batch, heads, rows, columns});
  std::vector<Interval> live;
  for (int64_t list = 0; list < batch * heads * rows; ++list) {
    live.clear();
    for (int64_t at = 0; at < width; ++at) {
      int64_t column = -1;
      if (mask.form == MaskForm::indices) {
        column = static_cast<const int32_t*>(mask.data)[list * width + at];
      } else if (static_cast<const uint8_t*>(mask.data)[list * width + at] != 0) {
        column = at;
      }
      if (column < -1 || column >= columns) {
        refuse("the index at ", show(Axes{list / rows / heads, list / rows % heads, list % rows, at}), " is ", column,
               ", but it must be from -1 to ", columns - 1, ".");
      }
      if (column >= 0) live.push_back({column, column + 1});
    }
    std::ranges::sort(live, {}, &Interval::begin);
    live.erase(std::ranges::unique(live).begin(), live.end());
    builder.add_rows(live);
  }
  return std::move(builder).finish();
}

}  // namespace

void check_dynamic_block(int block) {
  if (block <= 0 || block % piece_tokens != 0 || block > max_mask_tokens) {
    refuse("the block is ", block, ", but a dynamic mask's must be a multiple of 16. Compile a schedule for others.");
  }
}

void check_dynamic_mask(const DynamicMask& mask, int block, int64_t queries, int64_t keys, int64_t query_offset) {
  const auto [batch, heads, rows, width] = mask.shape;
  check_mask_shape({batch, heads, queries, keys});
  check_dynamic_block(block);
  const bool documents = mask.form == MaskForm::documents;
  if (documents && (queries != keys || (mask.causal && query_offset != 0))) {
    refuse("documents need as many queries as keys and no query offset, but there are ", queries, " and ", keys,
           ", from ", query_offset, ".");
  }
  if (std::abs(query_offset) > max_mask_tokens)
    refuse("the query offset is ", query_offset, ", which is past any mask.");
  const Axes wanted{
      batch, documents ? 1 : heads, documents ? 1 : ceil_div<int64_t>(queries, block),
      mask.form == MaskForm::blocks ? ceil_div<int64_t>(keys, block) : std::clamp<int64_t>(width, 1, INT32_MAX)};
  if (mask.shape != wanted) {
    refuse("the mask has the shape ", show(mask.shape), ", but for ", queries, " queries and ", keys,
           " keys it must be ", show(wanted), ".");
  }
  if (mask.data == nullptr) refuse("the mask's data is null.");
  if (mask.form != MaskForm::blocks && reinterpret_cast<uintptr_t>(mask.data) % sizeof(int32_t) != 0) {
    refuse("the mask is not aligned to its elements.");
  }
}

Mask to_mask(const DynamicMask& mask, int block, int64_t queries, int64_t keys, int64_t query_offset) {
  check_dynamic_mask(mask, block, queries, keys, query_offset);
  const Mask whole = mask.form == MaskForm::documents
                         ? read_documents(mask, keys)
                         : expand_cells(read_cells(mask, ceil_div<int64_t>(keys, block)), block, queries, keys);
  return mask.causal ? without_future(whole, query_offset) : whole;
}

}  // namespace ziggs
