#pragma once

#include "cpu/operands.hpp"
#include "kernels/parameters.h"

namespace ziggs {

/// Fills in the scale and the options, as a pass of attention with this shape takes them.
void set_attention_options(ProgramParameters& parameters, const Operands& operands, const KernelShape& shape);

}  // namespace ziggs
