#pragma once

#include <array>
#include <cstdint>

#include "gpu/compiler.hpp"
#include "gpu/device.hpp"

namespace ziggs {

struct Grid {
  int64_t blocks = 1;
  int threads = 0;
  int smem_bytes = 0;
  /// Lets the launch begin before the one ahead of it ends. The kernel must call `wait_for_prior_launch`.
  bool dependent = false;
  int cluster_blocks = 1;  ///< For a kernel that does not fix its own. More than 1 needs sm_90.
};

/// A kernel that is loaded on a device. Each variant is compiled and loaded once, and stays for the life of the
/// process.
class Kernel {
 public:
  Kernel(const Device& device, const KernelVariant& variant, const char* name, int smem_bytes = 0);

  /// The device's context must be current.
  template <class... Arguments>
  void launch(const Grid& grid, CUstream stream, const Arguments&... arguments) const {
    std::array<void*, sizeof...(Arguments)> pointers{const_cast<Arguments*>(&arguments)...};
    launch_with(grid, stream, pointers.data());
  }

 private:
  void launch_with(const Grid& grid, CUstream stream, void** arguments) const;

  CUfunction function_ = nullptr;
};

/// For a kernel that strides over `count` elements.
Grid elementwise_grid(const Device& device, int64_t count);

}  // namespace ziggs
