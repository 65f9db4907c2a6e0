#pragma once

#include <optional>

#include "reorder/orders.hpp"

namespace ziggs {

/// Query i of the mask is `queries[i]` of the whole one, and likewise for keys. Both are permutations.
struct Arranged {
  Mask mask;
  TokenOrder queries;
  TokenOrder keys;
};

/// With identity orders.
Arranged as_given(const Mask& mask);

/// Whether the tiles are so full that no order is worth seeking.
bool is_full(const Mask& mask);

/// The same pairs under other orders.
struct Arrangements {
  std::optional<Arranged> fullest;  ///< Only if it has clearly fewer pieces than the mask as given.
  /// A chain makes one structure of the mask dense, whatever that does to the others, so it is the one to peel.
  std::optional<Arranged> chain;
};

/// A `shared` order is one permutation for both axes. Otherwise each axis has its own. Tokens with no pair come last.
Arrangements arrange(const Arranged& given, bool shared);

}  // namespace ziggs
