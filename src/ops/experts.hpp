#pragma once

#include "gpu/kernel.hpp"
#include "kernels/gemm/parameters.h"
#include "ziggs/experts.hpp"

namespace ziggs {

/// Throws InputError unless the kernels can run the problem. A target other than the device's own runs that target's
/// source on this device.
KernelVariant experts_variant(const ExpertsProblem& problem, const Target& target, int arch);

/// Throws InputError unless the arguments fit the problem.
void check_arguments(const ExpertsArguments& arguments, const ExpertsProblem& problem);
void check_arguments(const ExpertsArguments& arguments, const ExpertsGradients& gradients,
                     const ExpertsProblem& problem);

/// An experts layer's kernels on a device.
class GpuExperts {
 public:
  GpuExperts(const Device& device, const Target& target, const ExpertsProblem& problem);

  [[nodiscard]] size_t workspace_bytes(int64_t tokens) const;
  [[nodiscard]] size_t backward_workspace_bytes(int64_t tokens) const;
  void run(const ExpertsArguments& arguments, Workspace workspace, Stream stream) const;
  void run_backward(const ExpertsArguments& arguments, const ExpertsGradients& gradients, Workspace workspace,
                    Stream stream) const;

 private:
  class Pass;

  const Device& device_;
  ExpertsProblem problem_;
  KernelVariant variant_;
  gemm::Tiling tiling_;
  Kernel rank_;
  Kernel list_;
  Kernel gather_;
  Kernel up_;
  Kernel down_;
  Kernel combine_;
  Kernel row_gradients_;
  Kernel weight_gradients_;
  Kernel activation_gradients_;
};

}  // namespace ziggs
