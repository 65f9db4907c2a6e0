// The `.ztiles` file that decode and dynamic masks follow.
#pragma once

#include <atomic>
#include <filesystem>

#include "python/kept_plans.hpp"

namespace ziggs {

using TuningPath = const std::filesystem::path*;

/// Each file that is set has a new address, which is never freed. So plans that are kept by it see a rewritten file.
inline std::atomic<TuningPath>& current_tuning() {
  static std::atomic<TuningPath> path = new std::filesystem::path;
  return path;
}

/// `kept_plan` under the current file. `make` takes the problem, the device and the path, which may be empty.
template <auto make, class Problem>
const auto& kept_tuned_plan(const Problem& problem, int device) {
  using Key = std::pair<Problem, TuningPath>;
  struct Tuned {
    Tuned(const Key& key, int on) : plan(make(key.first, on, *key.second)) {}
    std::invoke_result_t<decltype(make), Problem, int, std::filesystem::path> plan;
  };
  return kept_plan<Tuned>(Key(problem, current_tuning()), device).plan;
}

}  // namespace ziggs
