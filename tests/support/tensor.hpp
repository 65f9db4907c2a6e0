#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "ziggs/tensor.hpp"

namespace ziggs {

/// A tensor in host memory, whose elements start as NaN, as do any gaps between them.
class HostTensor {
 public:
  HostTensor(DataType dtype, const Axes& shape);
  /// The first element lies `skew` elements past an aligned address.
  HostTensor(DataType dtype, const Axes& shape, const Axes& strides, int skew = 0);

  void fill(const std::function<float(int64_t item, int64_t head, int64_t token)>& value);
  void fill_normal(uint64_t seed, float deviation);
  [[nodiscard]] std::vector<float> row(int64_t item, int64_t head, int64_t token) const;
  /// In row-major order.
  [[nodiscard]] std::vector<float> values() const;

  /// A copy, often with its axes in another order, gaps, a reversed axis or an odd address.
  [[nodiscard]] HostTensor in_random_layout(std::mt19937_64& random) const;
  [[nodiscard]] bool gaps_are_untouched() const;

  Tensor view;

 private:
  std::shared_ptr<void> memory_;
};

/// The offsets of a tensor's lowest element, and of the one past its highest.
std::pair<int64_t, int64_t> extent(const ConstTensor& tensor);

/// Calls `visit` with each index of the first three axes, in row-major order.
void for_each_row(const Axes& shape, const std::function<void(int64_t, int64_t, int64_t)>& visit);

}  // namespace ziggs
