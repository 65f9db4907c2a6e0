#pragma once

#include <filesystem>
#include <string>

#include "io/kernel_file.hpp"
#include "kernels/shape.h"
#include "support/hash.hpp"
#include "ziggs/problem.hpp"

namespace ziggs {

/// One compilation of a file under kernels/.
struct KernelVariant {
  std::string file;     ///< Such as "program.cu".
  int arch = 0;         ///< Compute capability times ten.
  bool hopper = false;  ///< Whether to use sm_90's own instructions. Without them, this is the sm_80 source.
  DataType dtype = DataType::bf16;
  KernelShape shape{};    ///< For the kernels that follow a schedule.
  std::string constants;  ///< More C++ definitions, for the others.
};

/// Takes the kernel from a directory in $ZIGGS_KERNELS or from the cache on disk, and otherwise compiles it with NVRTC,
/// which needs no GPU. Throws Error, with the places that it looked in, if NVRTC cannot be loaded then.
Cubin compile_kernels(const KernelVariant& variant);

/// Tells variants apart. It covers the source, the options and CUDA's major version, and needs no NVRTC.
std::string variant_key(const KernelVariant& variant);

/// Where `compile_kernels` looks for the variant in a directory of $ZIGGS_KERNELS.
std::filesystem::path stored_kernel_path(const std::filesystem::path& directory, const KernelVariant& variant);

/// Such as "nvrtc-13.0". Where NVRTC cannot be loaded, it is the version that the library was built with.
const std::string& compiler_name();

/// Of everything under kernels/.
Digest kernel_source_digest();

}  // namespace ziggs
