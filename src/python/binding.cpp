#include "python/binding.hpp"

#include <tvm/ffi/extra/c_env_api.h>

#include <algorithm>

namespace ziggs {
namespace {

std::string device_name(DLDevice device) {
  if (device.device_type == kDLCPU) return "cpu";
  return device.device_type == kDLCUDA ? concat("cuda:", device.device_id)
                                       : concat("a device of DLPack type ", static_cast<int>(device.device_type));
}

/// Pinned memory is the host's.
DLDevice plain(DLDevice device) {
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost ? DLDevice{kDLCPU, 0} : device;
}

}  // namespace

std::string dtype_name(DLDataType dtype) { return ffi::DLDataTypeToString(dtype); }

int narrow(int64_t length) {
  if (length > INT32_MAX) refuse("a tensor has an axis of length ", length, ", but the limit is ", INT32_MAX, ".");
  return static_cast<int>(length);
}

void check_axes(const char* name, ffi::TensorView view, int axes) {
  if (view.ndim() != axes) refuse(name, " has the shape ", show(view.shape()), ", but it must have ", axes, " axes.");
}

Call::Call(const char* name, ffi::TensorView first) : first_name_(name), device_(plain(first.device())) {
  if (device_.device_type != kDLCPU && device_.device_type != kDLCUDA) {
    refuse(name, " is on ", device_name(device_), ", but it must be on the CPU or an NVIDIA GPU.");
  }
}

int Call::device() const { return device_.device_type == kDLCPU ? cpu_device : device_.device_id; }

Stream Call::stream() const {
  return device() == cpu_device ? nullptr : static_cast<Stream>(TVMFFIEnvGetStream(kDLCUDA, device_.device_id));
}

void* Call::checked_data(const char* name, ffi::TensorView view) const {
  if (const DLDevice own = plain(view.device());
      own.device_type != device_.device_type || own.device_id != device_.device_id) {
    refuse(name, " is on ", device_name(own), ", but ", first_name_, " is on ", device_name(device_), ".");
  }
  return static_cast<char*>(view.data_ptr()) + view.byte_offset();
}

Tensor Call::tensor(const char* name, ffi::TensorView view, int axes) const {
  check_axes(name, view, axes);
  Tensor tensor{.data = checked_data(name, view), .shape = {1, 1, 1, 1}};
  if (view.dtype() == dtype_of<float>) {
    tensor.dtype = DataType::fp32;
  } else if (view.dtype() == DLDataType{kDLFloat, 16, 1}) {
    tensor.dtype = DataType::fp16;
  } else if (view.dtype() != DLDataType{kDLBfloat, 16, 1}) {
    refuse(name, " is ", dtype_name(view.dtype()), ", but it must be bfloat16, float16 or float32.");
  }
  std::copy_n(view.shape().begin(), axes, tensor.shape.end() - axes);
  tensor.strides = Tensor::contiguous(nullptr, tensor.dtype, tensor.shape).strides;
  std::copy_n(view.strides().begin(), axes, tensor.strides.end() - axes);
  return tensor;
}

void* Call::data(const char* name, std::optional<ffi::TensorView> view, DLDataType dtype, Lengths shape) const {
  if (!view) return nullptr;
  if (!std::ranges::equal(view->shape(), shape)) {
    refuse(name, " has the shape ", show(view->shape()), ", but it must be ", show(shape), ".");
  }
  if (view->dtype() != dtype) {
    refuse(name, " is ", dtype_name(view->dtype()), ", but it must be ", dtype_name(dtype), ".");
  }
  if (!view->IsContiguous()) refuse(name, " has the strides ", show(view->strides()), ", but must be contiguous.");
  return checked_data(name, *view);
}

Scratch Call::allocate(size_t bytes) const {
  if (bytes == 0) return {};
  try {
    const auto length = static_cast<int64_t>(bytes);
    const ffi::Tensor memory =
        ffi::Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, {&length, 1}, dtype_of<uint8_t>, device_);
    return {memory, Workspace{memory.data_ptr(), bytes}};
  } catch (const ffi::Error& error) {
    if (error.kind() != "MemoryError") throw;
    // Trainers catch this type to retry with a smaller batch.
    throw ffi::Error("torch.OutOfMemoryError", error.message(), "");
  }
}

}  // namespace ziggs
