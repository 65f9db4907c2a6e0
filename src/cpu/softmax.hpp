#pragma once

#include "cpu/softmax_records.hpp"

namespace ziggs {

/// Follows the records as the kernel does, on tensors in host memory.
void run_softmax_on_cpu(const SoftmaxRecords& records, const SoftmaxArguments& arguments);
void run_softmax_backward_on_cpu(const SoftmaxRecords& records, const SoftmaxBackwardArguments& arguments);

}  // namespace ziggs
