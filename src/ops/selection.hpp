#pragma once

#include "gpu/kernel.hpp"
#include "kernels/select/selection.h"
#include "ziggs/decode.hpp"
#include "ziggs/select.hpp"

namespace ziggs {

KernelVariant selection_variant(DataType dtype, const Target& target, int arch);

/// The selection of blocks and of pages, which share their kernels.
class GpuSelection {
 public:
  /// The target is the device's own, or one whose kernels it can run.
  GpuSelection(const Device& device, const Target& target, DataType dtype);

  [[nodiscard]] SelectionParameters describe(const SelectionArguments& arguments,
                                             const SelectionOptions& options) const;
  [[nodiscard]] SelectionParameters describe(const PageSelectionArguments& arguments) const;

  [[nodiscard]] static size_t workspace_bytes(SelectionParameters parameters);
  void run(SelectionParameters parameters, Workspace workspace, Stream stream) const;

  void summarise(const PageSummaryArguments& arguments, Stream stream) const;

 private:
  void score(const SelectionParameters& parameters, Stream stream) const;

  const Device& device_;
  KernelVariant variant_;
  Kernel summarise_blocks_;
  Kernel summarise_pages_;
  Kernel round_;
  Kernel score_blocks_;
  Kernel score_pages_;
  Kernel choose_;
};

}  // namespace ziggs
