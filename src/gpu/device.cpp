#include "gpu/device.hpp"

#include <array>
#include <map>
#include <mutex>

namespace ziggs {
namespace {

CUdevice find_device(std::optional<int> ordinal) {
  CUcontext current = nullptr;
  check_cuda(driver().cuCtxGetCurrent(&current), "find the current context");
  CUdevice device = 0;
  check_cuda(!ordinal && current != nullptr ? driver().cuCtxGetDevice(&device)
                                            : driver().cuDeviceGet(&device, ordinal.value_or(0)),
             "find the device");
  return device;
}

Target identify(CUdevice device) {
  const auto attribute = [&](CUdevice_attribute name) {
    int value = 0;
    check_cuda(driver().cuDeviceGetAttribute(&value, name, device), "describe the device");
    return value;
  };
  std::array<char, 256> name{};
  check_cuda(driver().cuDeviceGetName(name.data(), name.size(), device), "name the device");
  const int arch = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                   attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return identify_target(name.data(), arch, attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                         attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
}

}  // namespace

const Device& open_device(std::optional<int> ordinal) {
  static std::mutex mutex;
  // Never destroyed, so that plans with static lifetimes can still free their memory.
  static auto& devices = *new std::map<CUdevice, Device>;
  const CUdevice handle = find_device(ordinal);
  const std::lock_guard lock(mutex);
  if (!devices.contains(handle)) {
    Device device{.target = identify(handle)};
    check_cuda(driver().cuDevicePrimaryCtxRetain(&device.context, handle), "open the device");
    devices.emplace(handle, std::move(device));
  }
  return devices.at(handle);
}

DeviceScope::DeviceScope(const Device& device) {
  check_cuda(driver().cuCtxPushCurrent(device.context), "select the device");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has loaded the driver.
DeviceScope::~DeviceScope() { driver().cuCtxPopCurrent(nullptr); }

DeviceBuffer::DeviceBuffer(const Device& device, size_t bytes) : memory_(nullptr, Free{&device}), bytes_(bytes) {
  if (bytes == 0) return;
  const DeviceScope scope(device);
  CUdeviceptr memory = 0;
  check_cuda(driver().cuMemAlloc(&memory, bytes), concat("allocate ", bytes, " bytes").c_str());
  memory_.reset(reinterpret_cast<void*>(memory));  // NOLINT(performance-no-int-to-ptr)
}

void DeviceBuffer::Free::operator()(void* memory) const {
  if (driver().cuCtxPushCurrent(device->context) != CUDA_SUCCESS) return;
  // Launches that read the buffer may still be queued.
  driver().cuCtxSynchronize();
  driver().cuMemFree(reinterpret_cast<CUdeviceptr>(memory));
  driver().cuCtxPopCurrent(nullptr);
}

void copy_to_device(void* to, std::span<const std::byte> from) {
  if (from.empty()) return;
  check_cuda(driver().cuMemcpyHtoD(reinterpret_cast<CUdeviceptr>(to), from.data(), from.size()), "copy to the device");
  // A copy from pageable memory returns once it is staged.
  check_cuda(driver().cuStreamSynchronize(nullptr), "copy to the device");
}

void DeviceBuffer::upload(std::span<const std::byte> from, size_t offset) const {
  if (from.empty()) return;
  const DeviceScope scope(device());
  copy_to_device(data<std::byte>() + offset, from);
}

void DeviceBuffer::download(std::span<std::byte> to, size_t offset) const {
  if (to.empty()) return;
  const DeviceScope scope(device());
  check_cuda(driver().cuMemcpyDtoH(to.data(), address() + offset, to.size()), "copy from the device");
}

void DeviceBuffer::download_spaced(std::span<std::byte> to, size_t offset, size_t part_bytes,
                                   size_t stride_bytes) const {
  if (part_bytes == stride_bytes) return download(to, offset);
  const DeviceScope scope(device());
  const CUDA_MEMCPY2D copy{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                           .srcDevice = address() + offset,
                           .srcPitch = stride_bytes,
                           .dstMemoryType = CU_MEMORYTYPE_HOST,
                           .dstHost = to.data(),
                           .dstPitch = part_bytes,
                           .WidthInBytes = part_bytes,
                           .Height = to.size() / part_bytes};
  check_cuda(driver().cuMemcpy2DUnaligned(&copy), "copy from the device");
}

void DeviceBuffer::fill(unsigned char byte) const {
  if (bytes_ == 0) return;
  const DeviceScope scope(device());
  fill_on_device(data(), byte, bytes_, nullptr);
}

void fill_on_device(void* to, unsigned char byte, size_t bytes, CUstream stream) {
  check_cuda(driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(to), byte, bytes, stream), "fill device memory");
}

}  // namespace ziggs
