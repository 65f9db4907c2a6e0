#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "schedule/cost.hpp"

namespace ziggs {

/// The cycles that some jobs take at least, by each of the three things that can limit them.
struct Bounds {
  double pipe = 0;
  double link = 0;
  double latency = 0;
  [[nodiscard]] double most() const { return std::max({pipe, link, latency}); }
};

/// The jobs take `steps` in all, and the longest of them `longest`. They load `columns`.
inline Bounds bounds(const Costs& costs, double steps, double longest, double columns, double jobs) {
  return {.pipe = steps * costs.step_pipe + columns * costs.column_pipe + jobs * costs.job_pipe,
          .link = columns * costs.column_link + jobs * costs.job_link,
          .latency = longest * costs.step_latency + costs.hold_latency + costs.store_latency};
}

/// One pool that stands for all of a mask's.
struct Sample {
  int64_t pool = 0;
  double scale = 1;  ///< The mean pool's work over this one's.
};

/// A pool of typical work, and then any that stand for much lighter or heavier ones, whose structure may differ.
std::vector<Sample> sample_pools(const Mask& mask, int pooled_heads);

/// The modelled time of a recipe, from a few groups of each sampled pool.
double estimate_us(const Mask& mask, const Goal& goal, const Recipe& recipe, std::span<const Sample> samples,
                   OrderKind order);

}  // namespace ziggs
