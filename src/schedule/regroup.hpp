#pragma once

#include <cstdint>
#include <span>

#include "schedule/group.hpp"

namespace ziggs {

struct Regrouping {
  int64_t effort = 0;  ///< In operations on words of columns.
  /// Tasks of one length rarely fill every thread block alike. This share of them is to be shorter, at the others'
  /// cost.
  double short_share = 0;
  double short_weight = 1;  ///< What a cycle counts in those.
  uint64_t seed = 0;
};

/// Anneals which rows share a job and which jobs share a task, from what `group_sheets` makes with no seating. No row
/// moves if the effort is too little for the mask.
Seating regroup(const Mask& mask, std::span<const uint32_t> sheet_of_pool, const Recipe& recipe, const Costs& costs,
                const Regrouping& how);

}  // namespace ziggs
