#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/shape.h"
#include "target/target.hpp"
#include "ziggs/program.hpp"

namespace ziggs {

/// The compile-time constants of a kernel, with its slot size and shared-memory map. `block` is the sparse operand's,
/// and changes no size, so one program serves every block.
KernelShape kernel_shape(Operation operation, const KernelConfig& config, const Problem& problem, int64_t block = 16);
KernelShape kernel_shape(const Program& program, int64_t block, AttentionFeatures features = {});

/// How many slices the value dim takes. They are one more axis of a launch.
int value_slices(Operation operation, const KernelConfig& config, const Problem& problem);

/// Why no GPU could run the configuration, if none could.
std::optional<std::string> why_malformed(Operation operation, const KernelConfig& config, const Problem& problem);

/// Why the configuration cannot run on the target, if it cannot.
std::optional<std::string> why_illegal(Operation operation, const KernelConfig& config, const Problem& problem,
                                       const Target& target);

/// The least unit of a recipe. A linear layer's activations have a token in each row, so a load takes one run of them.
int least_unit(Operation operation, const KernelConfig& config);

/// The legal configurations that the compiler and the tuner choose among, each with as many slots as fit.
/// They all pass `usable`, if it is given, and tiles are cut to `most_keys`. Throws InputError if the shared-memory
/// budget fits none.
std::vector<KernelConfig> default_configs(Operation operation, const Problem& problem, const Target& target,
                                          const std::function<bool(const KernelConfig&)>& usable = {},
                                          int most_keys = largest_unit);

std::string name_of(Engine engine);

/// Such as "warp 8x32x32 w2 s7 n128": consumers, rows, keys, a consumer's warps, slots, and a width under 256.
std::string describe(const KernelConfig& config);

}  // namespace ziggs
