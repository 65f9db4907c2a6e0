#pragma once

#include <cstdint>

namespace ziggs {

// Schedule files store these enumerators by value.
enum class DataType : uint8_t { bf16 = 0, fp16 = 1, fp32 = 2 };
enum class Operation : uint8_t {
  attention = 0,
  sddmm = 1,
  spmm = 2,
  spmm_transposed = 3,
  linear = 4,
  backward_queries = 5,  ///< Attention's backward pass is this, for the queries' gradient,
  backward_keys = 6,     ///< and then this, for those of the keys and the values.
};

constexpr bool is_backward(Operation operation) {
  return operation == Operation::backward_queries || operation == Operation::backward_keys;
}
/// The other operations have a sparse operand.
constexpr bool is_attention(Operation operation) { return operation == Operation::attention || is_backward(operation); }

constexpr int element_bytes(DataType dtype) { return dtype == DataType::fp32 ? 4 : 2; }

/// Which of attention's options a plan's runs use. Each adds code to a GPU's kernels.
struct AttentionFeatures {
  bool padding = false;
  bool soft_cap = false;
  bool alibi = false;
  bool sinks = false;
  bool dropout = false;

  bool operator==(const AttentionFeatures&) const = default;
};

/// The tensors' sizes, apart from the lengths, which the mask gives. SDDMM's inner dim is the head dim, and SpMM's
/// outer one the value dim.
struct Problem {
  int batch = 1;
  int heads = 16;
  int kv_heads = 16;
  int head_dim = 64;
  int value_dim = 64;
  DataType dtype = DataType::bf16;
  AttentionFeatures features{};  ///< Files do not store these, since one program serves any.
  /// Callers leave this at 1. A program of `backward_keys` has one head for each key/value head, and says here how many
  /// query heads stream past each.
  int streamed_heads = 1;

  /// Query heads for each key/value head.
  [[nodiscard]] int head_group() const { return heads / kv_heads; }
  bool operator==(const Problem&) const = default;
};

}  // namespace ziggs
