// The tuned kernels of dynamic masks, in a `.ztiles` file.
#pragma once

#include "io/choices.hpp"
#include "schedule/compile.hpp"
#include "ziggs/tuning.hpp"

namespace ziggs {

StoredChoice kernel_to_store(const Goal& goal, int block, const KernelConfig& kernel);

/// The default, unless the file names another that this release has for the goal.
KernelConfig tuned_kernel(const std::filesystem::path& path, const Goal& goal, int block, bool shared = false);

}  // namespace ziggs
