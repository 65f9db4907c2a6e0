#pragma once

#include <array>
#include <vector>

#include "cpu/operands.hpp"

namespace ziggs {

/// The output, the gradients of q, k, v and the sink logits, and the log-sum-exp, each in row-major order.
using AttentionResults = std::array<std::vector<double>, 6>;

/// Attention and its gradients under every option, pair by pair from the inputs alone. The baseline works in fp32, and
/// rounds the weights, their gradients and the results to the inputs' dtype.
AttentionResults exact_attention(const Mask& mask, const Operands& operands);
AttentionResults baseline_attention(const Mask& mask, const Operands& operands);

}  // namespace ziggs
