#pragma once

#include <optional>

#include "cpu/operands.hpp"
#include "gpu/kernel.hpp"
#include "kernels/parameters.h"
#include "schedule/launch.hpp"

namespace ziggs {

/// A target other than the device's own runs that target's source and budgets on a device of `arch`.
KernelVariant program_variant(const Goal& goal, const KernelShape& shape, int arch);

/// Loads every kernel that the compiler could choose for attention's goal, so that no other mask or length compiles
/// one.
void load_default_kernels(const Device& device, const Goal& goal);

/// The front of a workspace, which outlasts the first of backward's two passes.
size_t notes_workspace_bytes(const Operands& operands, size_t passes);
void take_notes(Operands& operands, Workspace& workspace, size_t passes);

/// What a launch follows, in device memory.
struct Tasks {
  const Work* work = nullptr;
  const u32* token_masks = nullptr;
  int blocks = 0;
  WorkQueue queue{};
  const Merge* merges = nullptr;
  const u32* merge_count = nullptr;  ///< With `partials`, only if the GPU planned the merges.
  float* partials = nullptr;
};

/// One program, with its records and kernels on a device.
class GpuProgram {
 public:
  GpuProgram(const Device& device, const Workload& workload, const Program& program);
  /// Only the kernels, for runs that bring their own tasks and have checked their operands.
  GpuProgram(const Device& device, Goal goal, const Recipe& recipe, const KernelShape& shape);

  [[nodiscard]] size_t workspace_bytes(const Operands& operands) const;
  void run(const Operands& operands, Workspace workspace, Stream stream) const;
  void run(const Operands& operands, Tasks tasks, Workspace workspace, Stream stream) const;

 private:
  struct Tensors;
  struct Scratch;

  GpuProgram(const Device& device, const Workload& workload, const Program& program, const Records& records);

  [[nodiscard]] Tensors tensors_of(const Operands& operands) const;
  [[nodiscard]] Scratch carve(const Operands& operands, void* workspace) const;
  [[nodiscard]] Feed feed(const Tensors& tensors, const Tasks& tasks) const;
  [[nodiscard]] ProgramParameters parameters(const Operands& operands, const Tensors& tensors,
                                             const Tasks& tasks) const;
  void launch(const ProgramParameters& parameters, const Tasks& tasks, Stream stream) const;
  void run_dense(const Operands& operands, const Tasks& tasks, const Scratch& scratch, Stream stream) const;
  void run_sddmm(Operands operands, const Tasks& tasks, const Scratch& scratch, Stream stream) const;

  const Device& device_;
  Goal goal_;
  std::optional<Operands> wanted_;
  Recipe recipe_;
  KernelShape shape_;
  KernelVariant variant_;
  Kernel main_;
  Kernel copy_;
  Kernel finish_;                 ///< Merges split rows and parts, or rounds SDDMM's sums.
  std::optional<Kernel> before_;  ///< Zeroes SDDMM's dead pieces, or begins the notes of backward.
  std::optional<Kernel> sinks_;
  int blocks_ = 0;
  bool queued_ = false;
  size_t partial_bytes_ = 0;
  bool has_dead_pairs_ = false;
  bool has_spare_blocks_ = false;
  std::vector<std::shared_ptr<const std::byte>> pages_;  ///< Of each sheet. Plans share those of equal heads.
  DeviceBuffer token_masks_;
  DeviceBuffer listed_pairs_;
  DeviceBuffer held_order_;
  DeviceBuffer streamed_order_;
  DeviceBuffer merge_sources_;
  DeviceBuffer work_;
  DeviceBuffer merges_;
  DeviceBuffer dead_pieces_;
};

}  // namespace ziggs
