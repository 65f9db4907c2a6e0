// The product with packed weights on a GPU. ziggs/plan.hpp says what a plan and a run may do.
#pragma once

#include "ziggs/plan.hpp"
#include "ziggs/weights.hpp"

namespace ziggs {

struct PackedLinearProblem {
  WeightLayout layout;
  DataType x = DataType::bf16;  ///< The weights' own type, unless they are int8 or fp8.
  DataType out = DataType::bf16;
};

struct PackedLinearOptions {
  std::optional<int> device;     ///< A GPU's ordinal. The calling thread's current GPU, if unset.
  std::filesystem::path tuning;  ///< A `.ztiles` file from `ziggs-tune --weights`, or empty.
};

class GpuPackedLinear;

/// out = x W^T + bias. One plan serves all weights of its layout, and every number of tokens.
class PackedLinearPlan {
 public:
  explicit PackedLinearPlan(const PackedLinearProblem& problem, const PackedLinearOptions& options = {});

  /// Fewer tokens can need more.
  [[nodiscard]] size_t workspace_bytes(const PackedLinearArguments& arguments) const;

  /// `weights` is a copy in device memory, aligned to 16 bytes, of what `arrange_weights` gave. Tensors may have any
  /// strides, but `out` must not overlap `x`. Throws InputError if an argument does not fit the plan.
  void run(std::span<const std::byte> weights, const PackedLinearArguments& arguments, Workspace workspace,
           Stream stream) const;

 private:
  std::shared_ptr<const GpuPackedLinear> gpu_;
};

}  // namespace ziggs
