#pragma once

#include "tools/operation_tuning.hpp"

namespace ziggs {

/// `ziggs-tune --weights`.
void define_weights_tuning(Command& command, TuningOutput& output);

}  // namespace ziggs
