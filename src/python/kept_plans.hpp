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

}  // namespace ziggs
