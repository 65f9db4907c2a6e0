#include "tests/support/tensor.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "cpu/elements.hpp"

namespace ziggs {
namespace {

/// Pages that are never touched cost nothing, so strides may be huge. Such gaps stay zero.
constexpr int64_t most_poisoned_elements = INT32_MAX;
constexpr unsigned char poison = 0xff;

}  // namespace

void for_each_row(const Axes& shape, const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  for (int64_t row = 0; row < shape[0] * shape[1] * shape[2]; ++row) {
    visit(row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]);
  }
}

std::pair<int64_t, int64_t> extent(const ConstTensor& tensor) {
  if (tensor.elements() == 0) return {0, 0};
  std::pair<int64_t, int64_t> ends{0, 1};
  for (size_t axis = 0; axis < 4; ++axis) {
    (tensor.strides[axis] < 0 ? ends.first : ends.second) += (tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  return ends;
}

HostTensor::HostTensor(DataType dtype, const Axes& shape)
    : HostTensor(dtype, shape, Tensor::contiguous(nullptr, dtype, shape).strides) {}

HostTensor::HostTensor(DataType dtype, const Axes& shape, const Axes& strides, int skew)
    : view{nullptr, dtype, shape, strides} {
  const auto [lowest, end] = extent(view);
  memory_.reset(std::calloc(end - lowest + skew, element_bytes(dtype)), std::free);
  if (end - lowest < most_poisoned_elements)
    std::memset(memory_.get(), poison, (end - lowest + skew) * element_bytes(dtype));
  view.data = static_cast<char*>(memory_.get()) + (skew - lowest) * element_bytes(dtype);
  fill([](auto...) { return NAN; });
}

void HostTensor::fill(const std::function<float(int64_t, int64_t, int64_t)>& value) {
  std::vector<float> values(view.shape[3]);
  for_each_row(view.shape, [&](int64_t item, int64_t head, int64_t token) {
    for (float& element : values) element = value(item, head, token);
    write_row(view, item, head, token, values);
  });
}

void HostTensor::fill_normal(uint64_t seed, float deviation) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  fill([&](auto...) { return normal(random); });
}

std::vector<float> HostTensor::row(int64_t item, int64_t head, int64_t token) const {
  std::vector<float> values(view.shape[3]);
  read_row(view, item, head, token, values);
  return values;
}

std::vector<float> HostTensor::values() const {
  std::vector<float> all;
  for_each_row(view.shape, [&](auto... index) { std::ranges::copy(row(index...), std::back_inserter(all)); });
  return all;
}

HostTensor HostTensor::in_random_layout(std::mt19937_64& random) const {
  const auto one_in = [&](uint64_t odds) { return random() % odds == 0; };
  std::array<size_t, 4> order{3, 2, 1, 0};
  if (view.strides[3] != 1) std::swap(order[0], order[1]);
  if (one_in(2)) std::shuffle(order.begin() + (one_in(10) ? 0 : 1), order.end(), random);
  Axes strides{};
  int64_t size = 1;
  for (const size_t axis : order) {
    strides[axis] = one_in(40) ? -size : size;
    size *= view.shape[axis] + (one_in(20) ? 1 : axis == order[0] && one_in(3) ? 8 : 0);
  }
  HostTensor copy(view.dtype, view.shape, strides, one_in(20) ? 1 : 0);
  for_each_row(view.shape, [&](auto... index) { write_row(copy.view, index..., row(index...)); });
  return copy;
}

bool HostTensor::gaps_are_untouched() const {
  const auto [lowest, end] = extent(view);
  if (end - lowest >= most_poisoned_elements) return true;
  const int bytes = element_bytes(view.dtype);
  const auto* first = static_cast<const unsigned char*>(view.data) + lowest * bytes;
  std::vector<unsigned char> memory(first, first + (end - lowest) * bytes);
  for_each_row(view.shape, [&](auto... index) {
    for (int64_t column = 0; column < view.shape[3]; ++column) {
      std::memset(&memory[(view.offset(index...) + column * view.strides[3] - lowest) * bytes], poison, bytes);
    }
  });
  return std::ranges::count(memory, poison) == std::ssize(memory);
}

}  // namespace ziggs
