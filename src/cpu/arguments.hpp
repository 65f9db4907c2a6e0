#pragma once

#include <cmath>

#include "ziggs/tensor.hpp"

namespace ziggs {

inline float default_scale(int64_t head_dim) { return 1 / std::sqrt(static_cast<float>(head_dim)); }

/// Throws InputError, with the name and the value, unless it is such a multiple within the range.
void check_size(const char* name, int64_t value, int64_t least, int64_t most, int multiple = 1);

/// Throws InputError if the address is null or is not so aligned.
void check_address(const char* name, const void* data, size_t alignment_bytes);

/// Throws InputError, with the name and both values, unless the tensor has this shape and dtype and points to elements.
void check_tensor(const char* name, const ConstTensor& tensor, const Axes& shape, DataType dtype);

/// Throws InputError if an output has a stride of 0.
void check_no_overlap(const char* name, const Tensor& out);

/// Throws InputError unless `gradient` is an output like `of`.
void check_gradient(const char* name, const Tensor& gradient, const ConstTensor& of);

}  // namespace ziggs
