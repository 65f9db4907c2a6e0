#pragma once

#include "cpu/operands.hpp"
#include "schedule/launch.hpp"

namespace ziggs {

/// Runs one pass of backward. Each key/value head of each batch item adds up its
/// gradients in the launch's order, so the bits do not depend on the threads.
void run_backward_on_cpu(const Records& records, const Launch& launch, const Operands& operands);

}  // namespace ziggs
