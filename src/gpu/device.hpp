#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "gpu/driver.hpp"
#include "target/target.hpp"

namespace ziggs {

/// A GPU and its primary context, which the CUDA runtime and PyTorch use too. Devices live as long as the process.
struct Device {
  CUcontext context = nullptr;
  Target target;
};

/// Without an ordinal: the calling thread's current device, or else the first. Throws Error if there is none.
const Device& open_device(std::optional<int> ordinal = std::nullopt);

/// Makes a device's context current on this thread while it lives.
class DeviceScope {
 public:
  explicit DeviceScope(const Device& device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();
};

class DeviceBuffer {
 public:
  DeviceBuffer() = default;
  DeviceBuffer(const Device& device, size_t bytes);

  /// The copy is complete on return, for work on any stream.
  template <class Range>
  static DeviceBuffer holding(const Device& device, const Range& values) {
    const auto bytes = std::as_bytes(std::span(values));
    DeviceBuffer buffer(device, bytes.size());
    buffer.upload(bytes);
    return buffer;
  }

  template <class Element = void>
  [[nodiscard]] Element* data() const {
    return static_cast<Element*>(memory_.get());
  }
  [[nodiscard]] size_t bytes() const { return bytes_; }

  // These run on the default stream.
  void upload(std::span<const std::byte> from, size_t offset = 0) const;
  void download(std::span<std::byte> to, size_t offset = 0) const;
  /// Gathers parts of `part_bytes` that start `stride_bytes` apart.
  void download_spaced(std::span<std::byte> to, size_t offset, size_t part_bytes, size_t stride_bytes) const;
  void fill(unsigned char byte) const;

 private:
  struct Free {
    const Device* device;
    void operator()(void* memory) const;
  };

  [[nodiscard]] CUdeviceptr address() const { return reinterpret_cast<CUdeviceptr>(memory_.get()); }
  [[nodiscard]] const Device& device() const { return *memory_.get_deleter().device; }

  std::unique_ptr<void, Free> memory_{nullptr, Free{nullptr}};
  size_t bytes_ = 0;
};

/// On the default stream of the current device. It returns once the copy is done.
void copy_to_device(void* to, std::span<const std::byte> from);

/// The device's context must be current.
void fill_on_device(void* to, unsigned char byte, size_t bytes, CUstream stream);

}  // namespace ziggs
