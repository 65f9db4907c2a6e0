#pragma once

#include "kernels/plan/parameters.h"
#include "ops/operands.hpp"
#include "ops/program.hpp"
#include "ziggs/dynamic.hpp"

namespace ziggs {

/// The default kernels whose tiles lie within a block, or, if the mask is `shared` as in `DynamicProblem`, within one
/// block of several heads. The first has the largest, and is taken if none was tuned.
std::vector<KernelConfig> dynamic_kernels(const Goal& goal, int block, bool shared = false);

/// Sizes the tasks of a pass, and takes their memory from the workspace.
PlanParameters plan_parameters(const Goal& goal, const KernelConfig& kernel, const DynamicMask& mask, int block,
                               const Operands& operands, WorkspaceCarver& workspace);

/// One pass of attention on a device, with the kernels that plan its tasks.
class DynamicPass {
 public:
  DynamicPass(const Device& device, const Goal& goal, int block, bool shared, std::optional<KernelConfig> kernel = {});

  // The mask and the operands must have been checked.
  [[nodiscard]] size_t workspace_bytes(const DynamicMask& mask, const Operands& operands) const;
  void run(const DynamicMask& mask, const Operands& operands, Workspace workspace, Stream stream) const;

 private:
  const Device& device_;
  Goal goal_;
  int block_;
  KernelConfig kernel_;
  KernelVariant variant_;
  Kernel read_mask_;
  Kernel write_tasks_;
  Kernel split_tasks_;
  Kernel poison_rows_;
  GpuProgram program_;
};

}  // namespace ziggs
