#include "schedule/part_merges.hpp"

#include <algorithm>

#include "support/math.hpp"

namespace ziggs {

void merge_across_parts(Records& records, uint32_t held_tokens, uint32_t pooled_heads) {
  const std::vector<uint32_t>& order = records.held_order;
  const auto strips = ceil_div<uint32_t>(held_tokens, piece_tokens);
  for (SheetRecords& sheet : records.sheets) {
    // By head and token. Padding, which the length stands for, has none.
    std::vector sources(pooled_heads, std::vector<std::vector<uint32_t>>(held_tokens + 1));
    for (const Merge& merge : sheet.merges) {
      for (uint32_t row = 0; row < piece_tokens; ++row) {
        const uint32_t token = order[merge.strip * piece_tokens + row];
        for (uint32_t partial = 0; token < held_tokens && partial < merge.partials; ++partial) {
          sources[merge.head][token].push_back((merge.first_partial + partial) * piece_tokens + row);
        }
      }
    }
    sheet.merges.clear();
    for (uint32_t head = 0; head < pooled_heads; ++head) {
      for (uint32_t strip = 0; strip < strips; ++strip) {
        const size_t first = records.merge_sources.size();
        Merge merge{.head = head, .strip = strip, .first_source = static_cast<uint32_t>(first)};
        for (uint32_t row = 0; row < piece_tokens; ++row) {
          const std::vector<uint32_t>& own = sources[head][order[strip * piece_tokens + row]];
          merge.partials = std::max<uint32_t>(merge.partials, own.size());
          records.merge_sources.resize(first + size_t{merge.partials} * piece_tokens, no_partial);
          for (size_t at = 0; at < own.size(); ++at) records.merge_sources[first + at * piece_tokens + row] = own[at];
        }
        sheet.merges.push_back(merge);
      }
    }
  }
}

}  // namespace ziggs
