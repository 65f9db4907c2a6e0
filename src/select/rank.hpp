#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace ziggs {

/// A score as an integer that compares as top-k ranks it.
using Rank = int32_t;

inline constexpr Rank nan_rank = INT32_MAX;

/// The rank of a float of any width, from its bits and those of its type's infinity.
template <class Bits>
constexpr Rank float_rank(Bits bits, Bits infinity) {
  constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
  const auto magnitude = static_cast<Rank>(bits & (sign - 1));
  if (magnitude > static_cast<Rank>(infinity)) return nan_rank;
  return (bits & sign) != 0 ? -magnitude : magnitude;
}

inline constexpr uint32_t fp32_infinity = 0x7f800000;

constexpr Rank rank_of(float score) { return float_rank(std::bit_cast<uint32_t>(score), fp32_infinity); }

/// The indices of the `count` highest ranks, or of all if there are fewer. The lowest index wins a tie. They come best
/// first if `sorted`, and otherwise lowest first.
std::vector<int64_t> best_indices(std::span<const Rank> ranks, int64_t count, bool sorted);

}  // namespace ziggs
