#pragma once

#include "gpu/kernel.hpp"
#include "ops/operands.hpp"
#include "weights/slabs.hpp"

namespace ziggs {

/// What the kernels' configuration says of the weights' type. Throws InputError if the target cannot multiply it.
std::string weight_constants(WeightType type, const Target& target);

/// A target other than the device's own runs that target's source on this device.
KernelVariant lift_variant(const WeightLayout& layout, DataType x, const Target& target, int arch);

/// The tensors count their elements in 16 bits, whatever they hold. One with no data is not written.
struct LiftedTokens {
  Tensor plain;
  Tensor extra;
  float* scales = nullptr;
};

/// Quantises and lifts tokens in one launch.
class TokenLifter {
 public:
  TokenLifter(const Device& device, const Target& target, const WeightLayout& layout, DataType x);

  [[nodiscard]] LiftedTokens carve(int64_t tokens, bool with_plain, WorkspaceCarver& carver) const;
  /// It also sets some words to zero. The device's context must be current.
  void run(const ConstTensor& x, const LiftedTokens& to, std::span<u32> zeroed, Stream stream) const;

 private:
  WeightLayout layout_;
  int64_t groups_;
  bool hopper_;
  int multiprocessors_;
  Kernel kernel_;
};

}  // namespace ziggs
