#include "cpu/operands.hpp"

#include <cmath>

#include "cpu/arguments.hpp"
#include "cpu/options.hpp"
#include "cpu/sparse_operand.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

/// The kernels scale a finite stand-in for minus infinity, which must not overflow.
constexpr float max_attention_scale = 1e6F;

/// What users call the operands.
struct Names {
  const char* held;
  const char* keys;
  const char* values;
  const char* sparse;
};

Names names_of(Operation operation) {
  if (is_attention(operation)) return {"q", "k", "v", nullptr};
  switch (operation) {
    case Operation::sddmm:
      return {"left", "right", nullptr, nullptr};
    case Operation::linear:
      return {nullptr, nullptr, "x", "weight"};
    default:
      return {nullptr, nullptr, "dense", "sparse"};
  }
}

void check_gradients(const AttentionGradients& gradients, const Operands& operands) {
  if (operands.log_sum_exp == nullptr) refuse("log_sum_exp is null, but the backward pass needs the forward one's.");
  check_tensor("the gradient of out", gradients.out, operands.out.shape, operands.out.dtype);
  check_gradient("the gradient of q", gradients.q, operands.held);
  check_gradient("the gradient of k", gradients.k, operands.keys);
  check_gradient("the gradient of v", gradients.v, operands.values);
}

}  // namespace

Operands operands_of(const AttentionArguments& arguments) {
  return {.held = arguments.q,
          .keys = arguments.k,
          .values = arguments.v,
          .out = arguments.out,
          .log_sum_exp = arguments.log_sum_exp,
          .scale = arguments.scale.value_or(default_scale(arguments.q.shape[3])),
          .options = arguments.options};
}

Operands operands_of(const AttentionBackwardArguments& arguments) {
  Operands operands = operands_of(arguments.forward);
  operands.gradients = arguments.gradients;
  return operands;
}

Operands operands_of(const SddmmArguments& arguments) {
  return {.held = arguments.left, .keys = arguments.right, .out = arguments.out, .scale = arguments.scale};
}

Operands operands_of(const SpmmArguments& arguments) {
  return {.values = arguments.dense, .sparse = arguments.sparse, .out = arguments.out};
}

Operands operands_of(const TransposedSpmmArguments& arguments) {
  return {.values = arguments.dense, .sparse = arguments.sparse, .out = arguments.out};
}

Operands operands_of(const LinearArguments& arguments) {
  return {.values = swap_last_axes(arguments.x),
          .sparse = arguments.weight,
          .out = swap_last_axes(arguments.out),
          .bias = arguments.bias};
}

Operands attention_operands(const Problem& problem, const MaskShape& shape) {
  const auto tensor = [&](int heads, int64_t tokens, int dim) {
    return Tensor::contiguous(nullptr, problem.dtype, {problem.batch, heads, tokens, dim});
  };
  const int heads = problem.heads * problem.streamed_heads;
  return {.held = tensor(heads, shape.queries, problem.head_dim),
          .keys = tensor(problem.kv_heads, shape.keys, problem.head_dim),
          .values = tensor(problem.kv_heads, shape.keys, problem.value_dim),
          .out = tensor(heads, shape.queries, problem.value_dim),
          .scale = default_scale(problem.head_dim)};
}

Operands contiguous_operands(const Workload& workload) {
  const auto& [operation, problem, target, sparse_block] = workload.goal;
  Operands dense = attention_operands(problem, (is_attention(operation) ? workload.user_mask : workload.mask).shape());
  const auto tensor = [dtype = problem.dtype](const Axes& axes) { return Tensor::contiguous(nullptr, dtype, axes); };
  const Tensor held = tensor(dense.held.shape);
  const Tensor keys = tensor(dense.keys.shape);
  const Tensor values = tensor(dense.values.shape);
  const Tensor out = dense.out;
  if (is_backward(operation)) dense.gradients = {out, nullptr, held, keys, values};
  if (is_attention(operation)) return dense;

  const Tensor sparse = tensor(workload.blocks->shape(problem.batch, problem.heads));
  if (operation == Operation::sddmm) return operands_of(SddmmArguments{held, keys, sparse});
  if (operation != Operation::linear) return operands_of(SpmmArguments{sparse, values, out});
  return operands_of(LinearArguments{tensor(swap_last_axes(values).shape), sparse, tensor(swap_last_axes(out).shape)});
}

void check_operands(const Operands& operands, Operation operation, const Operands& wanted) {
  const DataType dtype = wanted.out.dtype;
  const Names names = names_of(operation);
  const auto as_given = [&](const ConstTensor& tensor) {
    return operation == Operation::linear ? swap_last_axes(tensor) : tensor;
  };
  const auto check = [&](const char* name, const ConstTensor& tensor, const ConstTensor& model) {
    if (name != nullptr) check_tensor(name, as_given(tensor), as_given(model).shape, dtype);
  };
  check(names.held, operands.held, wanted.held);
  check(names.keys, operands.keys, wanted.keys);
  check(names.values, operands.values, wanted.values);
  if (names.sparse != nullptr) check_sparse_operand(names.sparse, operands.sparse, wanted.sparse.shape, dtype);

  const Tensor& out = operands.out;
  if (operation == Operation::sddmm) {
    check_sparse_operand("out", out, wanted.out.shape, dtype);
    if (out.elements() > 0 && out.shape[0] > 1 && out.strides[0] != wanted.out.strides[0]) {
      refuse("out has a batch stride of ", out.strides[0], ", but it must be ", wanted.out.strides[0], ".");
    }
  } else {
    check("out", out, wanted.out);
    check_no_overlap("out", out);
  }
  if (reinterpret_cast<uintptr_t>(operands.bias) % element_bytes(dtype) != 0) {
    refuse("bias is not aligned to its elements.");
  }
  if (is_attention(operation) && !(std::abs(operands.scale) <= max_attention_scale)) {
    refuse("the scale is ", operands.scale, ", but its magnitude must be at most ", max_attention_scale, ".");
  }
  check_options(operands.options);
  if (is_backward(operation)) check_gradients(operands.gradients, operands);
}

}  // namespace ziggs
