// What reordering does to masks. Time grows with their pieces, and not with their pairs.
#pragma once

#include <cstdint>
#include <vector>

#include "schedule/gather.hpp"

namespace ziggs {

/// The live pairs in the piece that an average pair lies in.
double usual_pairs(const Mask& mask);

/// Whether each query attends a key in any plane.
std::vector<bool> live_queries(const Mask& mask);

struct Peeled {
  Mask area;  ///< Whole pieces, within which the pairs are `dense`.
  Mask dense;
  Mask rest;
};

/// Parts the pieces that are much fuller than is usual in the mask, with their edges, from the others.
Peeled peel(const Mask& mask);

}  // namespace ziggs
