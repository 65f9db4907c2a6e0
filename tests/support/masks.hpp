#pragma once

#include <cstdint>
#include <functional>

#include "ziggs/mask.hpp"

namespace ziggs {

/// The mask that keeps the pairs for which `live` holds.
Mask mask_from(MaskShape shape, const std::function<bool(int64_t plane, int64_t query, int64_t key)>& live);

/// A mask of about `longest` tokens a side at most, and up to 2 batch items and 4 heads. Seeds vary the block size and
/// the lengths, and mix scattered blocks, windows, global rows, causality, empty rows and dead keys. One in 20 has
/// nothing live.
Mask random_mask(uint64_t seed, int64_t longest = 384);

/// Whether the query attends the key.
bool attends(const Mask& mask, int64_t plane, int64_t query, int64_t key);

}  // namespace ziggs
