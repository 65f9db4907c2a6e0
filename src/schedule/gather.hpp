// Applies orders of single tokens to masks. Time grows with their pieces, and not with their pairs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "ziggs/mask.hpp"

namespace ziggs {

/// Whether `order` is a permutation of the numbers below `count`, which must be positive.
bool names_each_once(std::vector<uint32_t> order, size_t count);

/// Summed over the mask's own planes.
int64_t count_pieces(const Mask& mask);

/// Query i of the result is `order[i]` of the mask. Gives up on an order that scatters the mask over many more pieces,
/// which could fill the memory.
std::optional<Mask> gather_queries(const Mask& mask, std::span<const int64_t> order);

/// The same for a permutation of each axis.
std::optional<Mask> gather_tokens(const Mask& mask, std::span<const int64_t> queries, std::span<const int64_t> keys);

}  // namespace ziggs
