// What `ziggs-tune --dynamic` found. The plans of decode and of packed weights take their file themselves.
#pragma once

#include "ziggs/dynamic.hpp"

namespace ziggs {

/// The problem with its `kernels` from a `.ztiles` file. A pass that was not tuned for this problem and GPU gets its
/// default. `operation` is that of the plan's arguments, and `device` is as in `PlanOptions`. Throws InputError, with
/// the path and the cause, for a file that cannot be read.
[[nodiscard]] DynamicProblem with_tuning(DynamicProblem problem, Operation operation,
                                         const std::filesystem::path& tuning, std::optional<int> device = {});

}  // namespace ziggs
