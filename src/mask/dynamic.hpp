#pragma once

#include "ziggs/dynamic.hpp"

namespace ziggs {

void check_dynamic_block(int block);

/// Throws InputError unless the mask's shape fits these lengths. It reads none of its data.
void check_dynamic_mask(const DynamicMask& mask, int block, int64_t queries, int64_t keys, int64_t query_offset);

}  // namespace ziggs
