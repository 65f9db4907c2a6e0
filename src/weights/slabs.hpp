// Packed weights as the GPU's product reads them. kernels/weights/parameters.h describes a slab.
#pragma once

#include "ziggs/weights.hpp"

namespace ziggs {

/// The slabs of the first 64 rows come first, one for each slot, and so on down the rows. A scale for each row follows.
struct SlabLayout {
  int64_t groups = 0;  ///< Of a row, with enough groups of zeros that its lifted inputs are whole chunks of 16 bytes.
  int64_t plain_slots = 0;
  int64_t slots = 0;
  size_t scales_offset = 0;
  size_t bytes = 0;
};

/// Throws InputError for weights that no GPU can multiply.
SlabLayout slab_layout(const WeightLayout& layout);

}  // namespace ziggs
