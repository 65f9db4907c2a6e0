// A C interface to the two halves of the peers that packed.py times: the lift, and dense cuBLASLt.
#include "kernels/weights/parameters.h"
#include "tools/bench/error.hpp"
#include "tune/gpu/dense.hpp"
#include "weights/layout.hpp"

namespace {

using namespace ziggs;

/// `sizes` is a layout's four numbers, and then the tokens.
WeightLayout layout_in(const int64_t* sizes) {
  return {sizes[0], sizes[1], static_cast<int>(sizes[2]), static_cast<WeightType>(sizes[3])};
}

DataType dtype_in(const int64_t* sizes) {
  return layout_in(sizes).type == WeightType::fp16 ? DataType::fp16 : DataType::bf16;
}

}  // namespace

extern "C" {

/// Writes each token's plain windows and then its extra ones to a row of `lifted`. Groups must come in whole fours.
const char* ziggs_lift(const int64_t* sizes, const void* x, uint16_t* lifted, float* scales, Stream stream) {
  return error_of([&] {
    const WeightLayout layout = layout_in(sizes);
    const packed::WindowOrder order{static_cast<u32>(layout.group)};
    const int64_t width = layout.columns / layout.group * window_columns * weight_bytes(layout.type) / 2;
    const auto part = [&](int64_t before, int64_t windows) {
      return Tensor{lifted + before * width,
                    DataType::bf16,
                    {1, 1, sizes[4], windows * width},
                    {0, 0, (order.plain() + order.extra()) * width, 1}};
    };
    const Device& device = open_device();
    const DeviceScope scope(device);
    TokenLifter(device, device.target, layout, dtype_in(sizes))
        .run(ConstTensor::contiguous(x, dtype_in(sizes), {1, 1, sizes[4], layout.columns}),
             {part(0, order.plain()), part(order.plain(), order.extra()), scales}, {}, stream);
  });
}

const char* ziggs_plan_dense(const int64_t* sizes, void** layer, size_t* ways) {
  return error_of([&] {
    auto* made = new DenseLayer(open_device(), layout_in(sizes), dtype_in(sizes), sizes[4]);
    *layer = made;
    *ways = made->ways();
  });
}

const char* ziggs_run_dense(const void* layer, size_t way, const void* weights, const void* x, void* out,
                            Stream stream) {
  return error_of([&] { static_cast<const DenseLayer*>(layer)->run(way, weights, x, out, stream); });
}

const char* ziggs_free_dense(void* layer) {
  return error_of([&] { delete static_cast<DenseLayer*>(layer); });
}
}
