#pragma once

#include "ops/packed_kernels.hpp"
#include "weights/tuned.hpp"

namespace ziggs {

/// Throws InputError unless the arguments fit the problem.
void check_arguments(const PackedLinearArguments& arguments, const PackedLinearProblem& problem);

/// The kernels of every shape of tile on a device, and the choice among them.
class GpuPackedLinear {
 public:
  GpuPackedLinear(const Device& device, const Target& target, const PackedLinearProblem& problem,
                  std::vector<TunedTiles> tuned = {});

  [[nodiscard]] const TilePlanner& planner() const { return planner_; }

  /// Without a choice, these two take the tuned or the modelled one.
  [[nodiscard]] size_t workspace_bytes(const PackedLinearArguments& arguments,
                                       std::optional<TileChoice> choice = std::nullopt) const;
  void run(std::span<const std::byte> weights, const PackedLinearArguments& arguments, Workspace workspace,
           Stream stream, std::optional<TileChoice> choice = std::nullopt) const;

 private:
  [[nodiscard]] std::pair<const PackedKernels&, packed::TileOrder> pick(std::optional<TileChoice> choice,
                                                                        int64_t tokens) const;

  PackedLinearProblem problem_;
  size_t weights_bytes_;
  TilePlanner planner_;
  std::vector<TunedTiles> tuned_;
  std::span<const packed::TileShape> shapes_;
  std::vector<std::unique_ptr<const PackedKernels>> kernels_;
};

}  // namespace ziggs
