// A paged cache in host memory.
#pragma once

#include "ziggs/decode.hpp"

namespace ziggs {

/// It sums in float64.
void decode_on_cpu(const DecodeArguments& arguments, const DecodeProblem& problem);

void summarise_pages_on_cpu(const PageSummaryArguments& arguments, DataType dtype);
void select_pages_on_cpu(const PageSelectionArguments& arguments, DataType dtype);

}  // namespace ziggs
