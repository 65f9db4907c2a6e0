#pragma once

#include "schedule/workload.hpp"

namespace ziggs {

/// Compiles, and reorders the tokens where the cost model expects that to pay.
Compiled compile_workload(const Workload& workload, const Ordering& ordering);

}  // namespace ziggs
