#include "schedule/parts.hpp"

#include "kernels/records.h"
#include "mask/algebra.hpp"
#include "schedule/gather.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

void require(bool condition) {
  if (!condition) refuse("the program is malformed: its orders of the tokens do not fit its mask.");
}

/// Where each token of `order` stands in `before`.
std::vector<int64_t> places_in(std::span<const uint32_t> before, std::span<const uint32_t> order) {
  std::vector<int64_t> places(order.begin(), order.end());
  if (before.empty()) return places;
  std::vector<uint32_t> of_token(before.size());
  for (uint32_t place = 0; place < before.size(); ++place) of_token[before[place]] = place;
  for (int64_t& place : places) place = of_token[place];
  return places;
}

}  // namespace

std::vector<Mask> part_masks(const Mask& mask, std::span<const TokenPart> parts) {
  const MaskShape& shape = mask.shape();
  require(parts.size() <= max_parts);
  std::vector<Mask> masks;
  Mask rest = mask;
  const TokenPart own_order;
  const TokenPart* before = &own_order;
  for (const TokenPart& part : parts) {
    require(names_each_once(part.queries, shape.queries) && names_each_once(part.keys, shape.keys) &&
            (part.area ? part.area->shape() == shape : true) && part.area.has_value() != (&part == &parts.back()));
    const std::optional<Mask> gathered =
        gather_tokens(rest, places_in(before->queries, part.queries), places_in(before->keys, part.keys));
    require(gathered.has_value());
    rest = gathered.value_or(rest);
    masks.push_back(part.area ? intersect(rest, *part.area) : rest);
    if (part.area) rest = intersect(rest, complement(*part.area));
    before = &part;
  }
  return masks;
}

Mask join_diagonally(std::span<const Mask> masks) {
  if (masks.size() == 1) return masks.front();
  const MaskShape& each = masks.front().shape();
  const int64_t part_queries = round_up(each.queries, largest_unit);
  const int64_t part_keys = round_up(each.keys, largest_unit);
  const int64_t others = std::ssize(masks) - 1;
  MaskBuilder builder({each.batch, each.heads, others * part_queries + each.queries, others * part_keys + each.keys});
  std::vector<std::vector<uint32_t>> ids(masks.size());
  for (size_t part = 0; part < masks.size(); ++part) {
    for (const Piece& piece : masks[part].pieces()) ids[part].push_back(builder.intern(piece));
  }
  std::vector<Run> runs;
  for (int64_t plane = 0; plane < each.planes(); ++plane) {
    for (int64_t part = 0; part <= others; ++part) {
      for (const uint32_t strip : masks[part].strip_ids(plane)) {
        runs.clear();
        for (const auto [first, count, piece] : masks[part].runs(strip)) {
          runs.push_back({static_cast<uint32_t>(first + part * part_keys / piece_tokens), count, ids[part][piece]});
        }
        builder.add_strip(runs);
      }
      for (int64_t strip = each.strips(); part < others && strip < part_queries / piece_tokens; ++strip) {
        builder.add_strip({});
      }
    }
  }
  return std::move(builder).finish();
}

std::vector<uint32_t> joined_order(std::span<const TokenPart> parts, bool of_keys) {
  std::vector<uint32_t> joined;
  for (const TokenPart& part : parts) {
    const std::vector<uint32_t>& order = of_keys ? part.keys : part.queries;
    joined.insert(joined.end(), order.begin(), order.end());
    const size_t padded = &part == &parts.back() ? size_t{note_strips(joined.size())} * piece_tokens
                                                 : round_up<size_t>(joined.size(), largest_unit);
    joined.resize(padded, order.size());
  }
  return joined;
}

}  // namespace ziggs
