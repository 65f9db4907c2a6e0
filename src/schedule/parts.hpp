// What a program's parts mean. The scheduler sees one mask, which has each part's pairs in a square of its diagonal.
#pragma once

#include <span>
#include <vector>

#include "ziggs/mask.hpp"
#include "ziggs/program.hpp"

namespace ziggs {

inline constexpr size_t max_parts = 3;

/// Each part's pairs, in its own orders. Throws InputError if the parts do not fit the mask.
std::vector<Mask> part_masks(const Mask& mask, std::span<const TokenPart> parts);

/// The masks have one shape, and each starts on a whole unit.
Mask join_diagonally(std::span<const Mask> masks);

/// The token in each row, or each column, of the joined mask. The length stands for padding, of which there is enough
/// at the end for any load. It is empty if there are no parts.
std::vector<uint32_t> joined_order(std::span<const TokenPart> parts, bool of_keys);

}  // namespace ziggs
