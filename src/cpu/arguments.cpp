#include "cpu/arguments.hpp"

#include "support/text.hpp"

namespace ziggs {
namespace {

const char* show(DataType dtype) {
  return dtype == DataType::bf16 ? "bf16" : dtype == DataType::fp16 ? "fp16" : "fp32";
}

}  // namespace

void check_size(const char* name, int64_t value, int64_t least, int64_t most, int multiple) {
  if (value < least || value > most || value % multiple != 0) {
    refuse(name, " is ", value, ", but it must be ", multiple > 1 ? concat("a multiple of ", multiple, " ") : "",
           "from ", least, " to ", most, ".");
  }
}

void check_address(const char* name, const void* data, size_t alignment_bytes) {
  if (data == nullptr) refuse(name, " is null.");
  if (reinterpret_cast<uintptr_t>(data) % alignment_bytes != 0) {
    refuse(name, " is at ", data, ", but it must be aligned to ", alignment_bytes, " bytes.");
  }
}

void check_tensor(const char* name, const ConstTensor& tensor, const Axes& shape, DataType dtype) {
  if (tensor.shape != shape) {
    refuse(name, " has the shape ", show(tensor.shape), ", but the plan needs ", show(shape), ".");
  }
  if (tensor.dtype != dtype) refuse(name, " is ", show(tensor.dtype), ", but the plan is for ", show(dtype), ".");
  if (tensor.elements() == 0) return;
  if (tensor.data == nullptr || reinterpret_cast<uintptr_t>(tensor.data) % element_bytes(dtype) != 0) {
    refuse(name, " is null, or is not aligned to its elements.");
  }
}

void check_no_overlap(const char* name, const Tensor& out) {
  for (size_t axis = 0; axis < out.shape.size(); ++axis) {
    if (out.shape[axis] > 1 && out.strides[axis] == 0) refuse(name, " has a stride of 0, so its elements overlap.");
  }
}

void check_gradient(const char* name, const Tensor& gradient, const ConstTensor& of) {
  check_tensor(name, gradient, of.shape, of.dtype);
  check_no_overlap(name, gradient);
}

}  // namespace ziggs
