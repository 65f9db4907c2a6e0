#pragma once

#include <vector>

#include "gpu/kernel.hpp"
#include "kernels/select/parameters.h"
#include "ziggs/topk.hpp"

namespace ziggs {

KernelVariant topk_variant(ScoreType dtype, const Target& target, int arch);

class GpuTopk {
 public:
  /// The target is the device's own, or one whose kernels it can run.
  GpuTopk(const Device& device, const Target& target, ScoreType dtype);

  [[nodiscard]] size_t workspace_bytes(const TopkArguments& arguments) const;
  void run(const TopkArguments& arguments, Workspace workspace, Stream stream) const;

 private:
  struct Scratch;

  [[nodiscard]] int64_t slices(const TopkArguments& arguments) const;
  [[nodiscard]] u32 held_bytes() const { return element_bytes(variant_.dtype); }
  [[nodiscard]] bool sorts_apart(const TopkArguments& arguments) const;
  [[nodiscard]] Scratch lay_out(const TopkArguments& arguments, void* workspace) const;
  void select(TopkParameters parameters, bool dependent, Stream stream) const;
  void hold_rows(TopkParameters parameters, bool dependent, Stream stream) const;
  void stream_rows(TopkParameters parameters, bool dependent, Stream stream) const;
  void sort(SortParameters parameters, const Scratch& scratch, Stream stream) const;

  const Device& device_;
  Target target_;
  KernelVariant variant_;
  std::vector<Kernel> by_lanes_;
  std::vector<Kernel> by_block_;
  Kernel many_rows_;
  Kernel few_rows_;
  Kernel sort_runs_;
  Kernel merge_runs_;
};

}  // namespace ziggs
