#include "ops/lift.hpp"

#include <algorithm>

#include "kernels/weights/parameters.h"
#include "support/math.hpp"
#include "weights/layout.hpp"

namespace ziggs {

std::string weight_constants(WeightType type, const Target& target) {
  constexpr int first_fp8_arch = 89;
  if (type == WeightType::fp8 && target.arch < first_fp8_arch) {
    refuse("the weights are fp8, which needs sm_", first_fp8_arch, " or later, but the ", target.name, " is sm_",
           target.arch, ". Pack them as int8.");
  }
  return concat("#define ZIGGS_WEIGHT ", static_cast<int>(type),
                "\nconstexpr unsigned weight_bytes = ", weight_bytes(type),
                ";\nconstexpr bool integer_sums = ", type == WeightType::int8, ";\n");
}

KernelVariant lift_variant(const WeightLayout& layout, DataType x, const Target& target, int arch) {
  return {
      .file = "lift.cu",
      .arch = arch,
      .hopper = target.is_hopper(),
      .dtype = x,
      .constants = concat(weight_constants(layout.type, target), "constexpr unsigned group = ", layout.group, ";\n")};
}

TokenLifter::TokenLifter(const Device& device, const Target& target, const WeightLayout& layout, DataType x)
    : layout_(layout),
      groups_(slab_layout(layout).groups),
      hopper_(target.is_hopper()),
      multiprocessors_(target.multiprocessors),
      kernel_(device, lift_variant(layout, x, target, device.target.arch), "lift_tokens") {}

LiftedTokens TokenLifter::carve(int64_t tokens, bool with_plain, WorkspaceCarver& carver) const {
  const packed::WindowOrder order{static_cast<u32>(layout_.group)};
  const auto lifted = [&](int64_t group_windows) {
    const int64_t bytes = groups_ * group_windows * window_columns * weight_bytes(layout_.type);
    const int64_t stride_bytes = round_up(bytes, panel_row_bytes);
    if (bytes == 0) return Tensor{};
    return Tensor{
        carver.take(tokens * stride_bytes), DataType::bf16, {1, 1, tokens, bytes / 2}, {0, 0, stride_bytes / 2, 1}};
  };
  return {.plain = lifted(with_plain ? order.plain() : 0),
          .extra = lifted(order.extra()),
          .scales = carver.take<float>(is_quantised(layout_.type) ? tokens : 0)};
}

void TokenLifter::run(const ConstTensor& x, const LiftedTokens& to, std::span<u32> zeroed, Stream stream) const {
  const int64_t tokens = to.plain.data == nullptr && to.extra.data == nullptr ? 1 : x.shape[2];
  // A few tokens finish sooner with a thread for each group.
  const int thread_groups =
      tokens <= multiprocessors_ ? 1 : packed::lift_held_bytes / (layout_.group * element_bytes(x.dtype));
  const int threads = std::min<int64_t>(round_up(ceil_div(groups_, thread_groups), 32), packed::max_lift_threads);
  const bool aligned =
      x.strides[3] == 1 && reinterpret_cast<uintptr_t>(x.data) % 16 == 0 && rows_of(x).token_bytes % 16 == 0;
  kernel_.launch({.blocks = tokens, .threads = threads, .dependent = hopper_}, stream,
                 packed::LiftParameters{.x = static_cast<const char*>(x.data),
                                        .token_stride = x.strides[2],
                                        .column_stride = x.strides[3],
                                        .aligned = aligned,
                                        .columns = static_cast<u32>(layout_.columns),
                                        .groups = static_cast<u32>(groups_),
                                        .plain = rows_of(to.plain),
                                        .extra = rows_of(to.extra),
                                        .scales = to.scales,
                                        .arrivals = zeroed.data(),
                                        .arrival_count = static_cast<u32>(zeroed.size())});
}

}  // namespace ziggs
