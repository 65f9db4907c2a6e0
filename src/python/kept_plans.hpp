// Plans that hold no memory of their own. They are all kept, as any CUDA graph that captured one needs.
#pragma once

#include <map>
#include <mutex>

#include "python/binding.hpp"

namespace ziggs {

template <class Plan, class Key>
[[gnu::no_dangling]] const Plan& kept_plan(const Key& problem, int device) {
  static std::mutex mutex;
  static auto& plans = *new std::map<std::pair<Key, int>, Plan>;
  const std::lock_guard lock(mutex);
  return plans.try_emplace({problem, device}, problem, device).first->second;
}

/// Runs on the call's stream, with a workspace from PyTorch's allocator.
template <class Plan, class... Arguments>
void run_plan(const Plan& plan, const Call& call, const Arguments&... arguments) {
  const size_t needed = plan.workspace_bytes(arguments...);
  const ffi::Tensor memory = needed == 0 ? ffi::Tensor() : call.allocate(needed);
  plan.run(arguments..., {needed == 0 ? nullptr : memory.data_ptr(), needed}, call.stream());
}

}  // namespace ziggs
