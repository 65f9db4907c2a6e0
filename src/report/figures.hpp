#pragma once

#include <cstdint>

#include "report/json.hpp"
#include "schedule/compile.hpp"
#include "ziggs/schedule.hpp"

namespace ziggs {

/// What the reports say of a program.
struct Figures {
  Traffic traffic;
  int64_t metadata_bytes = 0;
  int64_t groups = 0;
  double modelled_us = 0;
  /// A tuned dense kernel on the same problem, by a roofline. It does half the work if the mask is within a causal one.
  double dense_modelled_us = 0;
  double live_flop = 0;
  /// The live products at the best rate, or each operand through device memory once, whichever takes longer.
  double floor_us = 0;
};

/// `mask` is the user's, and `held` is what `held_rows_mask` makes of it for the program.
Figures count_figures(const Mask& mask, const Mask& held, int64_t cell_tokens, const Program& program);

/// What the cost model takes the program to run on. A card that is not in the table of GPUs stands as one that is.
Goal goal_of(const Program& program);

/// What a program is for, and where it came from.
JsonFields purpose_fields(const Program& program);

JsonFields json_fields(const Mask& mask, int64_t cell_tokens, const Program& program, const Figures& figures);

}  // namespace ziggs
