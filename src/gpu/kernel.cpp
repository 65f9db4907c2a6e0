#include "gpu/kernel.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "support/math.hpp"

namespace ziggs {
namespace {

/// Threads that want one variant wait for each other, and different variants compile side by side.
CUmodule load_module(const Device& device, const KernelVariant& variant) {
  struct Slot {
    std::mutex mutex;
    CUmodule module = nullptr;
  };
  static std::mutex mutex;
  static std::map<std::pair<CUcontext, std::string>, Slot> modules;
  Slot& slot = [&]() -> Slot& {
    const std::lock_guard lock(mutex);
    return modules[{device.context, variant_key(variant)}];
  }();
  const std::lock_guard lock(slot.mutex);
  if (slot.module == nullptr) {
    check_cuda(driver().cuModuleLoadData(&slot.module, compile_kernels(variant).image.data()), "load a kernel");
  }
  return slot.module;
}

}  // namespace

Kernel::Kernel(const Device& device, const KernelVariant& variant, const char* name, int smem_bytes) {
  const DeviceScope scope(device);
  check_cuda(driver().cuModuleGetFunction(&function_, load_module(device, variant), name), "find a kernel");
  check_cuda(driver().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, smem_bytes),
             "reserve shared memory");
}

void Kernel::launch_with(const Grid& grid, CUstream stream, void** arguments) const {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  const auto add = [&](CUlaunchAttributeID id) -> CUlaunchAttributeValue& {
    attributes.at(count).id = id;
    return attributes.at(count++).value;
  };
  if (grid.dependent)
    add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
  if (grid.cluster_blocks > 1)
    add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {static_cast<unsigned>(grid.cluster_blocks), 1, 1};
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(grid.blocks),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = static_cast<unsigned>(grid.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(grid.smem_bytes),
                              .hStream = stream,
                              .attrs = attributes.data(),
                              .numAttrs = count};
  check_cuda(driver().cuLaunchKernelEx(&config, function_, arguments, nullptr), "launch a kernel");
}

Grid elementwise_grid(const Device& device, int64_t count) {
  constexpr int threads = 256;
  return {.blocks = std::clamp<int64_t>(ceil_div(count, threads), 1, int64_t{16} * device.target.multiprocessors),
          .threads = threads};
}

}  // namespace ziggs
