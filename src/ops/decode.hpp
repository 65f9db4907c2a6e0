#pragma once

#include <map>

#include "decode/launch.hpp"
#include "gpu/kernel.hpp"

namespace ziggs {

KernelVariant decode_variant(const DecodeProblem& problem, const Target& target, int arch,
                             int stages = DecodeLaunch().stages);

class GpuDecode {
 public:
  /// The target is the device's own, or one whose kernels it can run.
  GpuDecode(const Device& device, const Target& target, const DecodeProblem& problem,
            std::vector<TunedDecode> tuned = {});

  [[nodiscard]] size_t workspace_bytes(const DecodeArguments& arguments) const;
  void run(const DecodeArguments& arguments, Workspace workspace, Stream stream) const;

 private:
  struct Kernels {
    int smem_bytes;
    Kernel splits;
    Kernel merge;
  };

  [[nodiscard]] std::pair<DecodeParameters, DecodeLaunch> describe(const DecodeArguments& arguments,
                                                                   class WorkspaceCarver& carver) const;

  const Device& device_;
  DecodeProblem problem_;
  bool hopper_;
  DecodePlanner planner_;
  std::vector<TunedDecode> tuned_;
  std::map<int, Kernels> by_stages_;
};

}  // namespace ziggs
