#pragma once

#include <cstdint>
#include <span>

#include "ziggs/mask.hpp"

namespace ziggs {

/// A batch or head count of 1 broadcasts. They throw InputError for shapes that differ in any other way.
Mask unite(const Mask& left, const Mask& right);
Mask intersect(const Mask& left, const Mask& right);

Mask complement(const Mask& mask);

/// Gives each part an equal share of neighbouring heads. The parts have one batch item, and one head or all of them.
Mask share_heads(std::span<const Mask> parts, int64_t heads);

/// Throws InputError unless the tokens lie within the mask.
Mask window_of(const Mask& mask, Interval queries, Interval keys);

/// A mask of one batch item, and where its first pair goes in a larger one.
struct Placement {
  Mask mask;
  int64_t item = 0;
  int64_t query = 0;
  int64_t key = 0;
};

/// No other pair is live. Throws InputError unless the masks fit the shape, come in the order of their items and
/// queries, and share no query.
Mask place_masks(const MaskShape& shape, std::span<const Placement> placements);

/// Head i of the result is head `heads[i]` of the mask.
Mask select_heads(const Mask& mask, std::span<const int64_t> heads);

/// A mask of one batch item and head.
Mask plane_of(const Mask& mask, int64_t plane);

/// The inverse of `plane_of`, given every plane in turn.
Mask join_planes(const MaskShape& shape, std::span<const Mask> planes);

/// Summed over the batch.
std::vector<int64_t> live_pairs_by_head(const Mask& mask);

/// Drops the keys after each query. The first query is at key position `query_offset`.
Mask without_future(const Mask& mask, int64_t query_offset);

/// Makes each entry of `cells` a square of tokens, up to the lengths. A single row or column of cells broadcasts.
Mask expand_cells(const Mask& cells, int64_t cell_tokens, int64_t queries, int64_t keys);

}  // namespace ziggs
