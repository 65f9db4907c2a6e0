#pragma once

#include "gpu/kernel.hpp"
#include "kernels/decode/parameters.h"
#include "ziggs/decode.hpp"

namespace ziggs {

KernelVariant decode_variant(const DecodeProblem& problem, const Target& target, int arch);

class GpuDecode {
 public:
  /// The target is the device's own, or one whose kernels it can run.
  GpuDecode(const Device& device, const Target& target, const DecodeProblem& problem);

  [[nodiscard]] size_t workspace_bytes(const DecodeArguments& arguments) const;
  void run(const DecodeArguments& arguments, Workspace workspace, Stream stream) const;

 private:
  [[nodiscard]] DecodeParameters describe(const DecodeArguments& arguments, class WorkspaceCarver& carver) const;

  const Device& device_;
  DecodeProblem problem_;
  KernelVariant variant_;
  int smem_bytes_;
  u64 resident_warps_;
  Kernel splits_;
  Kernel merge_;
};

}  // namespace ziggs
