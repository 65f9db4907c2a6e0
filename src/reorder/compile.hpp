// Compiling that may also reorder the tokens.
#pragma once

#include <optional>

#include "schedule/workload.hpp"

namespace ziggs {

/// A workload's mask under other orders of its tokens.
struct Reordered {
  TokenOrders tokens;
  Mask held;
};

/// Orders under which the tiles are clearly fuller, if there are any. The search can take seconds, so only attention
/// whose orders are to be learned has it.
std::optional<Reordered> find_reordered(const Workload& workload, const Ordering& ordering);

/// The modelled time of the recipe that a greedy compile would take.
double quick_estimate_us(const Mask& held, const Goal& goal);

/// By modelled times. Gathering single tokens is slower than TMA, which the model does not see.
inline bool reordering_pays(double reordered_us, double given_us) { return 1.25 * reordered_us < given_us; }

/// Reorders where the cost model expects that to pay.
Compiled compile_workload(const Workload& workload, const Ordering& ordering);

}  // namespace ziggs
