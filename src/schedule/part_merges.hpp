#pragma once

#include "schedule/records.hpp"

namespace ziggs {

/// For a program with several parts, whose every row leaves partial results. Replaces each sheet's merges with those of
/// the first part's strips, which also list each token's results from the other parts.
void merge_across_parts(Records& records, uint32_t held_tokens, uint32_t pooled_heads);

}  // namespace ziggs
