// The checks of a paged cache's arguments that every device shares. Each throws InputError.
#pragma once

#include "kernels/decode/requests.h"
#include "ziggs/decode.hpp"

namespace ziggs {

void check_decode_problem(const DecodeProblem& problem);

RequestTables checked_tables(const DecodeArguments& arguments, const DecodeProblem& problem);
RequestTables checked_tables(const PageSummaryArguments& arguments, DataType dtype);
RequestTables checked_tables(const PageSelectionArguments& arguments, DataType dtype);

inline BlockScore score_of_summaries(const ConstTensor& summaries) {
  return summaries.shape[2] == 1 ? BlockScore::mean : BlockScore::min_max;
}

}  // namespace ziggs
