#pragma once

#include "cpu/operands.hpp"
#include "gpu/device.hpp"
#include "tune/search.hpp"

namespace ziggs {

/// One way to run a workload, on the default stream.
struct Contender {
  std::function<size_t(const Operands&)> workspace_bytes;
  std::function<void(const Operands&, Workspace)> run;
};

/// Fills the workload's tensors with random values, and works out what a right output is. The trials share all that.
std::function<std::unique_ptr<Trial>(Contender)> set_up_bench(const Device& device,
                                                              std::shared_ptr<const Workload> workload);

}  // namespace ziggs
