#include "mask/algebra.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <unordered_map>

#include "mask/rows.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

using BitRule = uint16_t (*)(uint16_t left, uint16_t right);

uint64_t pair_key(uint32_t left, uint32_t right) { return uint64_t{left} << 32 | right; }

std::vector<Run> combine_strips(const Mask& left, uint32_t left_id, const Mask& right, uint32_t right_id, BitRule rule,
                                MaskBuilder& builder) {
  const auto bits = [](const Mask& mask, uint32_t id) { return id == no_piece ? Piece{} : mask.pieces()[id]; };
  const auto width = static_cast<uint32_t>(left.shape().key_pieces());
  auto left_runs = left.runs(left_id);
  auto right_runs = right.runs(right_id);
  std::vector<Run> runs;
  for (uint32_t first = 0, until = 0; first < width; first = until) {
    until = width;
    Piece piece = bits(left, piece_at(left_runs, first, until));
    std::ranges::transform(piece, bits(right, piece_at(right_runs, first, until)), piece.begin(), rule);
    if (piece != Piece{}) runs.push_back({first, until - first, builder.intern(piece)});
  }
  return runs;
}

Mask combine(const Mask& left, const Mask& right, BitRule rule) {
  MaskShape shape = left.shape();
  shape.batch = std::max(shape.batch, right.shape().batch);
  shape.heads = std::max(shape.heads, right.shape().heads);
  const auto fits = [&](const MaskShape& own) {
    return (own.batch == 1 || own.batch == shape.batch) && (own.heads == 1 || own.heads == shape.heads) &&
           own.queries == shape.queries && own.keys == shape.keys;
  };
  if (!fits(left.shape()) || !fits(right.shape())) {
    const auto text = [](const MaskShape& own) {
      return show(std::array{own.batch, own.heads, own.queries, own.keys});
    };
    refuse("masks of the shapes ", text(left.shape()), " and ", text(right.shape()), " cannot be combined.");
  }
  MaskBuilder builder(shape);
  std::unordered_map<uint64_t, uint32_t> made;
  for (int64_t plane = 0; plane < shape.planes(); ++plane) {
    const auto ids = [&](const Mask& mask) {
      return mask.strip_ids(mask.shape().plane(plane / shape.heads, plane % shape.heads));
    };
    const auto left_ids = ids(left);
    const auto right_ids = ids(right);
    for (int64_t strip = 0; strip < shape.strips(); ++strip) {
      const uint64_t key = pair_key(left_ids[strip], right_ids[strip]);
      if (const auto known = made.find(key); known != made.end()) {
        builder.repeat_strip(known->second);
        continue;
      }
      const uint32_t id =
          builder.add_strip(combine_strips(left, left_ids[strip], right, right_ids[strip], rule, builder));
      // A plane's last strip may have been cut short, so it cannot stand for others.
      if (strip + 1 < shape.strips()) made.emplace(key, id);
    }
  }
  return std::move(builder).finish();
}

/// The builder's mask has the same lengths, so it cuts nothing off a strip.
void copy_plane(const Mask& mask, int64_t plane, MaskBuilder& builder) {
  std::unordered_map<uint32_t, uint32_t> copied;
  std::vector<Run> runs;
  for (const uint32_t id : mask.strip_ids(plane)) {
    if (const auto known = copied.find(id); known != copied.end()) {
      builder.repeat_strip(known->second);
      continue;
    }
    runs.assign(mask.runs(id).begin(), mask.runs(id).end());
    for (Run& run : runs) {
      if (run.piece != full_piece) run.piece = builder.intern(mask.pieces()[run.piece]);
    }
    copied.emplace(id, builder.add_strip(runs));
  }
}

}  // namespace

Mask unite(const Mask& left, const Mask& right) {
  return combine(left, right, [](uint16_t a, uint16_t b) -> uint16_t { return a | b; });
}

Mask intersect(const Mask& left, const Mask& right) {
  return combine(left, right, [](uint16_t a, uint16_t b) -> uint16_t { return a & b; });
}

Mask complement(const Mask& mask) {
  return combine(mask, mask, [](uint16_t a, uint16_t /*same*/) -> uint16_t { return ~a; });
}

Mask share_heads(std::span<const Mask> parts, int64_t heads) {
  MaskBuilder builder({1, heads, parts.front().shape().queries, parts.front().shape().keys});
  for (int64_t head = 0; head < heads; ++head) {
    const Mask& part = parts[head * std::ssize(parts) / heads];
    copy_plane(part, part.shape().plane(0, head), builder);
  }
  return std::move(builder).finish();
}

Mask window_of(const Mask& mask, Interval queries, Interval keys) {
  const auto check = [](const char* name, Interval tokens, int64_t length) {
    if (tokens.begin < 0 || tokens.begin >= tokens.end || tokens.end > length) {
      refuse("the ", name, " from ", tokens.begin, " up to ", tokens.end, " are asked for, but the mask has ", length,
             ".");
    }
  };
  check("queries", queries, mask.shape().queries);
  check("keys", keys, mask.shape().keys);
  if (queries.begin == 0 && keys.begin == 0) return mask.cropped(queries.end, keys.end);
  const auto listed = [](Interval tokens) {
    std::vector<int64_t> list(tokens.end - tokens.begin);
    std::ranges::iota(list, tokens.begin);
    return list;
  };
  return mask.permuted(listed(queries), listed(keys));
}

Mask place_masks(const MaskShape& shape, std::span<const Placement> placements) {
  MaskBuilder builder(shape);
  for (int64_t item = 0; item < shape.batch; ++item) {
    const std::span own(placements.begin(),
                        std::ranges::find_if(placements, [&](const Placement& each) { return each.item != item; }));
    placements = placements.subspan(own.size());
    for (int64_t head = 0; head < shape.heads; ++head) {
      int64_t done = 0;
      for (const Placement& placed : own) {
        const MaskShape& part = placed.mask.shape();
        if (placed.query < done || placed.query + part.queries > shape.queries || placed.key < 0 ||
            placed.key + part.keys > shape.keys || (part.heads != 1 && part.heads != shape.heads)) {
          refuse("the mask at query ", placed.query, " of item ", item, " does not fit its place.");
        }
        builder.add_rows({}, placed.query - done);
        for (int64_t query = 0; query < part.queries; ++query) {
          std::vector<Interval> keys = placed.mask.row(part.plane(0, head), query);
          for (Interval& live : keys) live = {live.begin + placed.key, live.end + placed.key};
          builder.add_rows(keys);
        }
        done = placed.query + part.queries;
      }
      builder.add_rows({}, shape.queries - done);
    }
  }
  if (!placements.empty()) refuse("the masks to place are not in the order of their items.");
  return std::move(builder).finish();
}

Mask select_heads(const Mask& mask, std::span<const int64_t> heads) {
  const MaskShape& shape = mask.shape();
  MaskBuilder builder({shape.batch, std::ssize(heads), shape.queries, shape.keys});
  for (int64_t item = 0; item < shape.batch; ++item) {
    for (const int64_t head : heads) {
      if (head < 0 || head >= shape.heads) refuse("head ", head, " is asked for, but the mask has ", shape.heads, ".");
      copy_plane(mask, shape.plane(item, head), builder);
    }
  }
  return std::move(builder).finish();
}

Mask plane_of(const Mask& mask, int64_t plane) {
  if (mask.shape().planes() == 1) return mask;
  MaskBuilder builder({1, 1, mask.shape().queries, mask.shape().keys});
  copy_plane(mask, plane, builder);
  return std::move(builder).finish();
}

Mask join_planes(const MaskShape& shape, std::span<const Mask> planes) {
  if (shape.planes() == 1) return planes.front();
  MaskBuilder builder(shape);
  for (const Mask& plane : planes) copy_plane(plane, 0, builder);
  return std::move(builder).finish();
}

std::vector<int64_t> live_pairs_by_head(const Mask& mask) {
  std::vector<int64_t> pairs(mask.shape().heads);
  for (int64_t plane = 0; plane < mask.shape().planes(); ++plane) {
    for (const uint32_t id : mask.strip_ids(plane)) {
      for (const Run& run : mask.runs(id))
        pairs[plane % pairs.size()] += run.count * live_bits(mask.pieces()[run.piece]);
    }
  }
  return pairs;
}

Mask without_future(const Mask& mask, int64_t query_offset) {
  const MaskShape& shape = mask.shape();
  MaskBuilder past({1, 1, shape.queries, shape.keys});
  for (int64_t query = 0; query < shape.queries; ++query) {
    const Interval keys{0, std::clamp<int64_t>(query_offset + query + 1, 0, shape.keys)};
    past.add_rows({&keys, 1});
  }
  return intersect(mask, std::move(past).finish());
}

Mask expand_cells(const Mask& cells, int64_t cell_tokens, int64_t queries, int64_t keys) {
  const MaskShape& grid = cells.shape();
  if (grid.queries == queries && grid.keys == keys) return cells;
  const int64_t height = grid.queries == 1 ? queries : cell_tokens;
  const int64_t width = grid.keys == 1 ? keys : cell_tokens;
  MaskBuilder builder({grid.batch, grid.heads, queries, keys});
  for (int64_t plane = 0; plane < grid.planes(); ++plane) {
    for (int64_t row = 0; row < grid.queries; ++row) {
      std::vector<Interval> live = cells.row(plane, row);
      for (Interval& interval : live) interval = {interval.begin * width, std::min(interval.end * width, keys)};
      builder.add_rows(live, std::min(height, queries - row * height));
    }
  }
  return std::move(builder).finish();
}

}  // namespace ziggs
