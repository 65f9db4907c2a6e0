// Searches ways to split and order a mask's tokens, and lets the cost model choose.
#pragma once

#include <optional>

#include "schedule/workload.hpp"

namespace ziggs {

/// A workload's mask as some parts make it.
struct Reordered {
  std::vector<TokenPart> parts;
  Mask held;

  /// The cost model sees only `held`. This adds the cost of gathering single tokens, and of merging the parts.
  [[nodiscard]] double whole_us(double modelled_us, const Goal& goal) const;
  /// Completes a program that was compiled for `held`.
  void adopt(Program& program, const Goal& goal) const;
};

/// The model cannot tell closer times apart.
inline constexpr double clear_gain = 0.95;

/// The parts that the model likes best, if their time is under `margin` times that of the mask as given. The search can
/// take seconds, so only programs whose orders are to be learned have it.
std::optional<Reordered> find_reordered(const Workload& workload, const Ordering& ordering, double margin = clear_gain);

/// The same with no search, for parts that are known, and only for a clear gain.
std::optional<Reordered> reuse_parts(const Workload& workload, const std::vector<TokenPart>& parts);

}  // namespace ziggs
