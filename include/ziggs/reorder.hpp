#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ziggs/schedule.hpp"

namespace ziggs {

/// One permutation for queries and keys alike, which a model applies once, at its input. Token i of the schedule's mask
/// is token `order[i]` of the given one, in every batch item and head.
struct SharedOrder {
  Schedule schedule;  ///< With one program, for attention.
  std::vector<int64_t> order;
  bool pays = false;    ///< Otherwise the order is the identity.
  double given_us = 0;  ///< The modelled time under the mask as given.
};

/// Finds an order of single tokens under which a square mask forms full tiles, where the cost model says that attention
/// gains by it. Needs no GPU, and gives the same result at any thread count.
[[nodiscard]] SharedOrder reorder(const Mask& mask, const Problem& problem, const std::string& gpu = "h100");

/// The share of pairs that are live in the tiles of 16 x 16 that hold any. It is 1 if none does.
[[nodiscard]] double tile_fill(const Mask& mask);

}  // namespace ziggs
