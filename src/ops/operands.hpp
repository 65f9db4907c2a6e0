#pragma once

#include "gpu/kernel.hpp"
#include "kernels/parameters.h"
#include "ziggs/plan.hpp"

namespace ziggs {

/// Whether the kernels can use a tensor where it lies: its rows are whole, aligned runs of 16 bytes.
bool has_aligned_rows(const ConstTensor& tensor);

/// Whether TMA can also read it. TMA takes no negative, zero or huge strides.
bool fits_tensor_map(const ConstTensor& tensor);

Rows rows_of(const ConstTensor& tensor);

/// Describes boxes of `box_tokens` rows of 32, 64 or 128 bytes, with the swizzle of that width.
TensorMap make_tensor_map(const ConstTensor& tensor, int box_tokens, int box_bytes = panel_row_bytes);

/// Throws InputError unless the workspace is aligned and has this many bytes.
void check_workspace(Workspace workspace, size_t needed_bytes);

/// Where the rows differ in length, it cuts them or pads them with zeros.
void copy_tensor(const Device& device, const Kernel& copy, const ConstTensor& from, const Tensor& to, Stream stream);

/// Hands out a run's workspace in aligned parts. Over a null workspace it only adds up the size.
class WorkspaceCarver {
 public:
  explicit WorkspaceCarver(void* workspace) : workspace_(static_cast<char*>(workspace)) {}

  void* take(size_t bytes);
  template <class Element>
  Element* take(size_t count) {
    return static_cast<Element*>(take(count * sizeof(Element)));
  }
  /// A contiguous stand-in, with padded rows, for a tensor whose rows are not aligned, or else nothing.
  std::optional<Tensor> stand_in(const ConstTensor& tensor);
  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  char* workspace_;
  size_t bytes_ = 0;
};

}  // namespace ziggs
