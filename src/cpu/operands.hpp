#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>

#include "kernels/records.h"
#include "schedule/workload.hpp"
#include "ziggs/attention.hpp"
#include "ziggs/sparse.hpp"

namespace ziggs {

/// Any operation's arguments, by the part that each plays in a program. An operation leaves out those that it lacks.
/// A linear layer's x and output appear with their last two axes swapped, which makes it an SpMM.
struct Operands {
  ConstTensor held;
  ConstTensor keys;
  ConstTensor values;
  ConstTensor sparse;  ///< SpMM's. SDDMM's is `out`.
  Tensor out;
  float* log_sum_exp = nullptr;
  const void* bias = nullptr;
  float scale = 1;
  AttentionOptions options;
  AttentionGradients gradients;
  Notes* notes = nullptr;  ///< `count_notes` of them, which the first pass of backward leaves for the second.
};

Operands operands_of(const AttentionArguments& arguments);
Operands operands_of(const AttentionBackwardArguments& arguments);
Operands operands_of(const SddmmArguments& arguments);
Operands operands_of(const SpmmArguments& arguments);
Operands operands_of(const TransposedSpmmArguments& arguments);
Operands operands_of(const LinearArguments& arguments);

/// Those of forward attention, with null data.
Operands attention_operands(const Problem& problem, const MaskShape& shape);

/// The operands that a workload takes, with null data, in the layout that users would call contiguous.
Operands contiguous_operands(const Workload& workload);

/// Throws InputError, with the argument and both values, unless the operands are like the `contiguous_operands`.
void check_operands(const Operands& operands, Operation operation, const Operands& wanted);

inline size_t count_notes(const ConstTensor& q) { return q.shape[0] * q.shape[1] * note_strips(q.shape[2]); }

/// The notes on one query, in host memory.
struct QueryNotes {
  float& centre;
  float& factor;

  QueryNotes(const Operands& operands, int64_t item, int64_t head, int64_t query)
      : QueryNotes(operands.notes[(item * operands.held.shape[1] + head) * note_strips(operands.held.shape[2]) +
                                  query / piece_tokens],
                   Notes::index(query % piece_tokens)) {}
  QueryNotes(Notes& strip, uint32_t index) : centre(strip.centres[index]), factor(strip.factors[index]) {}
};

template <class Pointee>
TensorView<Pointee> swap_last_axes(TensorView<Pointee> tensor) {
  std::swap(tensor.shape[2], tensor.shape[3]);
  std::swap(tensor.strides[2], tensor.strides[3]);
  return tensor;
}

/// The elements of each row from `first` on, at most `count` of them.
template <class Pointee>
TensorView<Pointee> slice(TensorView<Pointee> tensor, int64_t first, int64_t count) {
  using Byte = std::conditional_t<std::is_const_v<Pointee>, const char, char>;
  tensor.data = static_cast<Byte*>(tensor.data) + first * tensor.strides[3] * element_bytes(tensor.dtype);
  tensor.shape[3] = std::min(count, tensor.shape[3] - first);
  return tensor;
}

}  // namespace ziggs
