// Random inputs that repeat with a period, so that the CPU can afford to know a large output.
#pragma once

#include <random>
#include <vector>

#include "gpu/device.hpp"
#include "support/text.hpp"
#include "weights/layout.hpp"
#include "weights/numbers.hpp"

namespace ziggs {

/// All ones is NaN in every float type and -1 as an index, so an element that is never written cannot pass.
constexpr unsigned char poison = 0xff;

inline WeightType number_type_of(DataType dtype) {
  return dtype == DataType::bf16 ? WeightType::bf16 : dtype == DataType::fp16 ? WeightType::fp16 : WeightType::fp32;
}

/// Standard normal values. Those of int8 are spread over its range.
inline std::vector<std::byte> normal_elements(WeightType type, size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  if (type == WeightType::int8) quantise_row(type, values);
  std::vector<std::byte> elements(count * weight_bytes(type));
  encode_row(type, values, elements.data());
  return elements;
}

/// `period` is so many rows, and the buffer repeats them up to `rows`.
inline DeviceBuffer periodic_buffer(const Device& device, std::span<const std::byte> period, int64_t period_rows,
                                    int64_t rows) {
  DeviceBuffer buffer(device, period.size() / period_rows * rows);
  for (size_t done = 0; done < buffer.bytes(); done += period.size()) {
    buffer.upload(period.first(std::min(period.size(), buffer.bytes() - done)), done);
  }
  return buffer;
}

template <class Element = std::byte>
std::vector<Element> downloaded(const DeviceBuffer& buffer) {
  std::vector<Element> elements(buffer.bytes() / sizeof(Element));
  buffer.download(std::as_writable_bytes(std::span(elements)));
  return elements;
}

/// Throws Error unless a selection differs from the CPU's only as much as rounding near ties explains.
inline void check_selections_agree(size_t unlike, size_t kept) {
  if (unlike > 2 + kept / 100) fail(unlike, " choices are not the CPU's, which keeps ", kept, ".");
}

/// The time that so many bytes take through device memory.
inline double memory_floor_us(const Device& device, size_t bytes) {
  return static_cast<double>(bytes) / (device.target.memory_gb_per_s * 1e3);
}

}  // namespace ziggs
