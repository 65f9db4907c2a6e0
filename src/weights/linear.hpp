#pragma once

#include <span>

#include "ziggs/weights.hpp"

namespace ziggs {

/// Throws InputError unless the tensors fit weights of this layout.
void check_arguments(const PackedLinearArguments& arguments, const WeightLayout& layout);

/// Quantises `token` in place if the weights are int8 or fp8, and writes the four inputs of each window to `lifted`.
/// Returns the token's scale.
float lift_token(const WeightLayout& layout, std::span<float> token, std::span<float> lifted);

}  // namespace ziggs
