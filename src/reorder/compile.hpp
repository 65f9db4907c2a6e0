#pragma once

#include <span>

#include "schedule/workload.hpp"

namespace ziggs {

/// Compiles, and reorders the tokens where the cost model expects that to pay. If one of the mask's `others` has parts,
/// it tries those in the place of a search.
Compiled compile_workload(const Workload& workload, const Ordering& ordering, std::span<const Program> others = {});

}  // namespace ziggs
