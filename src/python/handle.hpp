// Python holds a schedule as a *handle*: a small tensor that owns it and contains its digest. To `torch.compile` that
// is one more input, so swapping schedules traces nothing again, and autograd keeps the schedule alive.
#pragma once

#include "python/binding.hpp"
#include "python/planner.hpp"

namespace ziggs {

/// Equal schedules share one planner, and so their plans.
ffi::Tensor make_handle(Schedule schedule);

/// Takes a copy of a handle too. Throws InputError if its schedule is gone.
std::shared_ptr<Planner> planner_of(ffi::TensorView handle);

inline std::shared_ptr<const Schedule> schedule_of(ffi::TensorView handle) { return planner_of(handle)->schedule(); }

}  // namespace ziggs
