// What the binding's functions share. They take DLPack tensors through apache-tvm-ffi, so one binary serves every
// version of Python and PyTorch. Python allocates the outputs.
#pragma once

#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/stl.h>
#include <tvm/ffi/function.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/text.hpp"
#include "ziggs/plan.hpp"

namespace ziggs {

namespace ffi = tvm::ffi;

using View = ffi::TensorView;
using MaybeView = std::optional<View>;

/// PyTorch's name for it.
std::string dtype_name(DLDataType dtype);

template <class Element>
inline constexpr DLDataType dtype_of{std::is_floating_point_v<Element> ? kDLFloat
                                     : std::is_signed_v<Element>       ? kDLInt
                                                                       : kDLUInt,
                                     8 * sizeof(Element), 1};

inline constexpr DLDataType bool_dtype{kDLBool, 8, 1};

/// A tensor's axis, as the size of a problem.
int narrow(int64_t length);

void check_axes(const char* name, ffi::TensorView view, int axes);

template <class Element>
ffi::Bytes bytes_of(std::span<Element> elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size_bytes()};
}

/// A shape as an argument. Unlike a vector, it allocates nothing for a list in braces.
struct Lengths : std::span<const int64_t> {
  using span::span;
  Lengths(std::initializer_list<int64_t> lengths) : span(lengths.begin(), lengths.size()) {}
};

/// A workspace with what owns its memory. It may be dropped once its work is queued on the call's stream.
struct Scratch {
  ffi::Tensor memory;
  Workspace workspace;
};

/// The tensors of one call, which must all lie on the first one's device. Errors name the argument and both values.
class Call {
 public:
  Call(const char* name, ffi::TensorView first);

  /// A GPU's ordinal, or `cpu_device`.
  [[nodiscard]] int device() const;
  /// The caller's current stream.
  [[nodiscard]] Stream stream() const;

  /// A tensor of bf16, fp16 or fp32 with so many axes. Axes of length 1 go in front to make 4.
  [[nodiscard]] Tensor tensor(const char* name, ffi::TensorView view, int axes = 4) const;

  /// The data of a contiguous tensor of this dtype and shape, or null for no tensor.
  [[nodiscard]] void* data(const char* name, std::optional<ffi::TensorView> view, DLDataType dtype,
                           Lengths shape) const;
  template <class Element>
  [[nodiscard]] Element* array(const char* name, std::optional<ffi::TensorView> view, Lengths shape) const {
    return static_cast<Element*>(data(name, view, dtype_of<Element>, shape));
  }

  /// From PyTorch's allocator, unless it is empty.
  [[nodiscard]] Scratch allocate(size_t bytes) const;

  /// The first element of a tensor of any dtype and strides.
  [[nodiscard]] void* checked_data(const char* name, ffi::TensorView view) const;

 private:
  const char* first_name_;
  DLDevice device_;
};

/// Runs on the call's stream, with a workspace from PyTorch's allocator.
template <class Plan, class... Arguments>
void run_plan(const Plan& plan, const Call& call, const Arguments&... arguments) {
  const Scratch scratch = call.allocate(plan.workspace_bytes(arguments...));
  plan.run(arguments..., scratch.workspace, call.stream());
}

/// The elements of a contiguous tensor in host memory, whatever its shape.
template <class Element>
std::span<Element> host_elements(const char* name, ffi::TensorView view, DLDataType dtype = dtype_of<Element>) {
  const Call call(name, view);
  if (call.device() != cpu_device) refuse(name, " must be on the CPU.");
  void* data = call.data(name, view, dtype, {view.shape().begin(), view.shape().end()});
  return {static_cast<Element*>(data), ffi::GetDataSize(view) / sizeof(Element)};
}

/// Raises the library's exceptions as the package's.
template <auto Function>
struct Exported;
template <class Result, class... Arguments, Result (*Function)(Arguments...)>
struct Exported<Function> {
  static Result call(Arguments... arguments) {
    try {
      return Function(arguments...);
    } catch (const InputError& error) {
      throw ffi::Error("ziggs.InputError", error.what(), "");
    } catch (const Error& error) {
      throw ffi::Error("ziggs.Error", error.what(), "");
    } catch (const std::bad_alloc&) {
      throw ffi::Error("MemoryError", "Ziggs ran out of host memory.", "");
    }
  }
};

}  // namespace ziggs

/// Makes a function `native.NAME` in Python. It goes in the namespace `ziggs`.
#define ZIGGS_EXPORT(name, function) TVM_FFI_DLL_EXPORT_TYPED_FUNC(name, ::ziggs::Exported<function>::call)
