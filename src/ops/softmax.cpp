#include "ops/softmax.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/softmax.hpp"
#include "gpu/kernel.hpp"
#include "support/text.hpp"

namespace ziggs {

KernelVariant softmax_variant(int block, DataType dtype, int arch) {
  return {.file = "softmax.cu",
          .arch = arch,
          .dtype = dtype,
          .constants = concat("constexpr int block_tokens = ", block, ";\n")};
}

class GpuSoftmax {
 public:
  GpuSoftmax(const Device& device, const SoftmaxRecords& records)
      : device_(device),
        operand_(records.operand),
        variant_(softmax_variant(operand_.kernel_shape().block, operand_.dtype, device.target.arch)),
        forward_(device, variant_, "softmax"),
        backward_(device, variant_, "softmax_backward"),
        groups_(DeviceBuffer::holding(device, records.groups)),
        rows_(DeviceBuffer::holding(device, records.rows)),
        mask_ids_(DeviceBuffer::holding(device, records.mask_ids)),
        masks_(DeviceBuffer::holding(device, records.masks)) {}

  void run(const SoftmaxArguments& arguments, Stream stream) const {
    operand_.check(arguments);
    launch(forward_, arguments.scores, {}, arguments.out, arguments.scale, stream);
  }

  void run(const SoftmaxBackwardArguments& arguments, Stream stream) const {
    operand_.check(arguments);
    launch(backward_, arguments.out, arguments.grad_out, arguments.grad_scores, arguments.scale, stream);
  }

 private:
  void launch(const Kernel& kernel, const ConstTensor& in, const ConstTensor& gradient, const Tensor& out, float scale,
              Stream stream) const {
    const auto describe = [](const ConstTensor& tensor) {
      return SoftmaxTensor{static_cast<char*>(const_cast<void*>(tensor.data)), tensor.strides[0]};
    };
    const SoftmaxParameters parameters{.in = describe(in),
                                       .gradient = describe(gradient),
                                       .out = describe(out),
                                       .groups = groups_.data<SoftmaxGroup>(),
                                       .rows = rows_.data<SoftmaxRow>(),
                                       .mask_ids = mask_ids_.data<u32>(),
                                       .masks = masks_.data<unsigned char>(),
                                       .group_count = groups_.bytes() / sizeof(SoftmaxGroup),
                                       .copies = static_cast<u64>(operand_.item_copies * operand_.head_copies),
                                       .head_copies = static_cast<u32>(operand_.head_copies),
                                       .sign = scale == 0 ? 0 : std::copysign(1.0F, scale),
                                       .magnitude = scale == 0 ? 1 : std::abs(scale)};
    const auto blocks = static_cast<int64_t>(std::min<u64>(parameters.group_count * parameters.copies, INT32_MAX));
    if (blocks == 0) return;
    const DeviceScope scope(device_);
    kernel.launch({.blocks = blocks, .threads = softmax_threads}, stream, parameters);
  }

  const Device& device_;
  SoftmaxOperand operand_;
  KernelVariant variant_;
  Kernel forward_;
  Kernel backward_;
  DeviceBuffer groups_;
  DeviceBuffer rows_;
  DeviceBuffer mask_ids_;
  DeviceBuffer masks_;
};

SoftmaxPlan::SoftmaxPlan(const Schedule& schedule, const Problem& problem, const PlanOptions& options) {
  if (options.device == cpu_device) {
    cpu_ = std::make_shared<const SoftmaxRecords>(build_softmax_records(schedule, problem));
  } else {
    gpu_ = std::make_shared<const GpuSoftmax>(open_device(options.device), build_softmax_records(schedule, problem));
  }
}

void SoftmaxPlan::run(const SoftmaxArguments& arguments, Stream stream) const {
  if (cpu_) return run_softmax_on_cpu(*cpu_, arguments);
  gpu_->run(arguments, stream);
}

void SoftmaxPlan::run_backward(const SoftmaxBackwardArguments& arguments, Stream stream) const {
  if (cpu_) return run_softmax_backward_on_cpu(*cpu_, arguments);
  gpu_->run(arguments, stream);
}

}  // namespace ziggs
