#pragma once

#include <functional>
#include <span>
#include <string>

#include "gpu/device.hpp"
#include "support/hash.hpp"
#include "tests/support/tensor.hpp"

namespace ziggs {

/// A host tensor's twin in device memory, with the same strides and alignment.
class Mirror {
 public:
  explicit Mirror(const ConstTensor& host) : host_(host) {
    const auto [lowest, end] = extent(host);
    origin_bytes_ = bytes(-lowest) + static_cast<int64_t>(reinterpret_cast<uintptr_t>(host.data) % 16);
    buffer_ = DeviceBuffer(open_device(), origin_bytes_ + bytes(end));
    copy_in();
  }

  [[nodiscard]] Tensor view() const {
    return {buffer_.data<char>() + origin_bytes_, host_.dtype, host_.shape, host_.strides};
  }
  void copy_in() const {
    for_each_span([&](std::span<std::byte> span, size_t offset) { buffer_.upload(span, offset); });
  }
  /// Of what the device holds.
  [[nodiscard]] Digest digest_after(Digest previous) const {
    for_each_span([&](std::span<std::byte> span, size_t offset) {
      std::string bytes(span.size(), 0);
      buffer_.download(std::as_writable_bytes(std::span(bytes)), offset);
      previous = digest(bytes, previous);
    });
    return previous;
  }
  void copy_back() const {
    for_each_span([&](std::span<std::byte> span, size_t offset) { buffer_.download(span, offset); });
  }

 private:
  [[nodiscard]] int64_t bytes(int64_t elements) const { return elements * element_bytes(host_.dtype); }

  /// Batch items that lie gigabytes apart are copied one by one.
  void for_each_span(const std::function<void(std::span<std::byte>, size_t)>& copy) const {
    if (host_.elements() == 0) return;
    ConstTensor part = host_;
    if (host_.strides[0] > INT32_MAX) part.shape[0] = 1;
    const auto [lowest, end] = extent(part);
    for (int64_t item = 0; item < host_.shape[0]; item += part.shape[0]) {
      const int64_t first_byte = bytes(item * host_.strides[0] + lowest);
      copy({static_cast<std::byte*>(const_cast<void*>(host_.data)) + first_byte,
            static_cast<size_t>(bytes(end - lowest))},
           origin_bytes_ + first_byte);
    }
  }

  ConstTensor host_;
  int64_t origin_bytes_ = 0;
  DeviceBuffer buffer_;
};

}  // namespace ziggs
