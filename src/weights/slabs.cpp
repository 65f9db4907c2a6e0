#include "weights/slabs.hpp"

#include <array>
#include <cstring>

#include "kernels/weights/parameters.h"
#include "support/math.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"
#include "weights/layout.hpp"

namespace ziggs {
namespace {

/// So many products of -128 and 127 still fit in 32 bits.
constexpr int64_t max_int8_values = int64_t{1} << 17;
/// The kernels count a row's slots, times the pieces of a split tile, in 32 bits.
constexpr int64_t max_columns = int64_t{1} << 24;
/// Positions 0 and 1, which the windows of padding take.
constexpr unsigned padding_positions = 0b0100;

constexpr int slot_windows(int weight_bytes) { return panel_row_bytes / (window_columns * weight_bytes); }

/// For each place along the product's depth, which of a row's windows it takes, or -1 for padding.
std::vector<int> windows_in_order(const WeightLayout& layout, const SlabLayout& slabs) {
  const packed::WindowOrder order{static_cast<u32>(layout.group)};
  const int per_slot = slot_windows(weight_bytes(layout.type));
  std::vector<int> windows(slabs.slots * per_slot, -1);
  auto plain = windows.begin();
  auto extra = windows.begin() + slabs.plain_slots * per_slot;
  for (int first = 0; first < layout.windows(); first += order.plain() + order.extra()) {
    for (u32 index = 0; index < order.plain(); ++index) *plain++ = first + order.plain_window(index);
    for (u32 index = 0; index < order.extra(); ++index) *extra++ = first + order.extra_window(index);
  }
  return windows;
}

/// The nibble of a slab's positions that belongs to a window, as the tensor cores ask for it. `upper` rows are the last
/// eight of a warp's sixteen.
template <int weight_bytes>
constexpr int nibble_of(int quad, int upper, int window) {
  if constexpr (weight_bytes == 2) return (quad * 4 + window / 4) * 8 + upper * 4 + window % 4;
  return (quad * 4 + window / 8 % 2 * 2 + upper) * 16 + window / 16 * 8 + window % 8;
}

/// A thread gets the sums of rows that are eight apart in the slab. Neighbouring rows go there, so it stores them as
/// one.
template <int weight_bytes>
void arrange_row(const PackedView& weights, const RowBytes& bytes, std::span<const int> windows, int64_t row,
                 std::byte* slab) {
  constexpr int window_bytes = window_weights * weight_bytes;
  const int quad = row % packed::slab_rows / 2;
  const int upper = row % 2;
  const int line = quad / 8 * 16 + upper * 8 + quad % 8;
  for (; !windows.empty(); windows = windows.subspan(slot_windows(weight_bytes))) {
    for (int place = 0; place < slot_windows(weight_bytes); ++place) {
      unsigned positions = padding_positions;
      if (const int window = windows[place]; window >= 0 && row < weights.layout.rows) {
        positions = weights.positions[row * bytes.positions + window / 2] >> (window % 2 * 4) & 15;
        if (positions % 4 >= positions / 4)
          refuse("the positions of row ", row, ", window ", window, " do not ascend.");
        const int offset = place * window_bytes;
        std::memcpy(slab + swizzled(line, offset / 16, packed::slab_row_bytes) + offset % 16,
                    &weights.values[row * bytes.values + size_t{window_bytes} * window], window_bytes);
      }
      const int nibble = nibble_of<weight_bytes>(quad, upper, place);
      slab[packed::slab_value_bytes + nibble / 2] |= static_cast<std::byte>(positions << (nibble % 2 * 4));
    }
    slab += packed::slab_bytes(weight_bytes);
  }
}

}  // namespace

SlabLayout slab_layout(const WeightLayout& layout) {
  const RowBytes bytes = row_bytes(layout);
  if (layout.type == WeightType::fp32) {
    refuse("the weights are fp32, but a GPU needs bf16, fp16, int8 or fp8. Convert them when you pack them.");
  }
  if (layout.columns > max_columns) {
    refuse("the weights have ", layout.columns, " columns, but a GPU takes at most ", max_columns, ".");
  }
  if (layout.type == WeightType::int8 && bytes.values > max_int8_values) {
    refuse("a row has ", bytes.values, " int8 values, but a GPU's 32-bit sums hold at most ", max_int8_values, ".");
  }
  const packed::WindowOrder order{static_cast<u32>(layout.group)};
  const int64_t groups = ceil_div(layout.columns, layout.group);
  const auto slots = [&](int64_t windows) {
    return ceil_div(groups * windows, slot_windows(weight_bytes(layout.type)));
  };
  SlabLayout slabs{.groups = round_up(groups, 4),
                   .plain_slots = slots(order.plain()),
                   .slots = slots(order.plain()) + slots(order.extra())};
  slabs.scales_offset =
      ceil_div(layout.rows, packed::slab_rows) * slabs.slots * packed::slab_bytes(weight_bytes(layout.type));
  slabs.bytes = slabs.scales_offset + layout.rows * sizeof(float);
  return slabs;
}

std::vector<std::byte> arrange_weights(const PackedView& weights) {
  const RowBytes bytes = checked_row_bytes(weights);
  const WeightLayout& layout = weights.layout;
  const SlabLayout slabs = slab_layout(layout);
  const std::vector<int> windows = windows_in_order(layout, slabs);
  const int64_t down = ceil_div(layout.rows, packed::slab_rows);
  const auto arrange = is_quantised(layout.type) ? arrange_row<1> : arrange_row<2>;
  std::vector<std::byte> arranged(slabs.bytes);
  parallel_for(down, [&](int64_t slab) {
    for (int64_t row = slab * packed::slab_rows; row < (slab + 1) * packed::slab_rows; ++row) {
      arrange(weights, bytes, windows, row, &arranged[slabs.scales_offset / down * slab]);
    }
  });
  const std::vector<float> ones(weights.scales.empty() ? layout.rows : 0, 1);
  std::memcpy(&arranged[slabs.scales_offset], ones.empty() ? weights.scales.data() : ones.data(),
              layout.rows * sizeof(float));
  return arranged;
}

}  // namespace ziggs
