// The two launches of a product with packed weights, for one shape of tile.
#pragma once

#include "kernels/weights/parameters.h"
#include "ops/lift.hpp"
#include "ziggs/packed_linear.hpp"

namespace ziggs {

/// A target other than the device's own runs that target's source on this device.
KernelVariant product_variant(const PackedLinearProblem& problem, const packed::TileShape& tile, const Target& target,
                              int arch);

class PackedKernels {
 public:
  PackedKernels(const Device& device, const Target& target, const PackedLinearProblem& problem,
                const packed::TileShape& tile);

  [[nodiscard]] size_t workspace_bytes(const PackedLinearArguments& arguments, const packed::TileOrder& order) const;
  void run(const void* weights, const PackedLinearArguments& arguments, const packed::TileOrder& order,
           Workspace workspace, Stream stream) const;

 private:
  struct Scratch;

  [[nodiscard]] Scratch carve(const ConstTensor& x, const packed::TileOrder& order, void* workspace) const;

  const Device& device_;
  WeightLayout layout_;
  SlabLayout slabs_;
  packed::TileShape tile_;
  bool hopper_;
  int multiprocessors_;
  packed::SharedMap shared_;
  TokenLifter lifter_;
  Kernel product_;
};

}  // namespace ziggs
