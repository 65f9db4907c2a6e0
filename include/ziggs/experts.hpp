#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>

#include "ziggs/plan.hpp"
#include "ziggs/tensor.hpp"

namespace ziggs {

enum class Activation : uint8_t {
  swiglu,  ///< An expert is down(silu(gate(x)) * up(x)).
  gelu,    ///< An expert is down(gelu(up(x))), with the exact GELU.
};

struct ExpertsProblem {
  int experts = 0;
  int top_k = 0;
  int model_dim = 0;
  int hidden_dim = 0;
  DataType dtype = DataType::bf16;
  Activation activation = Activation::swiglu;
  auto operator<=>(const ExpertsProblem&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Apart from the routing weights, a tensor's rows must be contiguous and aligned to 16 bytes, and its strides
/// positive.
struct ExpertsArguments {
  ConstTensor x;  ///< [1, 1, tokens, model dim]
  /// Contiguous [tokens, top k]. An index that names no expert, such as -1, adds nothing to its token's output.
  std::variant<const int32_t*, const int64_t*> indices;
  ConstTensor routing_weights;  ///< [1, 1, tokens, top k], in fp32 or the plan's dtype.
  ConstTensor gate;             ///< [1, experts, hidden dim, model dim]. For SwiGLU only.
  ConstTensor up;               ///< [1, experts, hidden dim, model dim]
  ConstTensor down;             ///< [1, experts, model dim, hidden dim]
  Tensor out;                   ///< [1, 1, tokens, model dim]. It may be x.
  /// Optional: [1, 2, tokens * top k, hidden dim], or [1, 1, ...] for GELU. A GPU's `run` keeps the gate's and up's
  /// results here, and its `run_backward` reads them instead of working them out again. The CPU ignores it.
  Tensor projections;
};

/// The gradients of a loss. Each has the shape and the dtype of what it is the gradient of, and the same rules
/// for its strides.
struct ExpertsGradients {
  ConstTensor out;
  Tensor x;
  Tensor routing_weights;
  Tensor gate;
  Tensor up;
  Tensor down;
};

/// A mixture-of-experts feed-forward that drops no token, ready to run on one device. Only the device reads the
/// routing, so it may change between the replays of a CUDA graph.
class ExpertsPlan {
 public:
  /// The device is a GPU's ordinal or `cpu_device`. It is the calling thread's current GPU, if unset.
  explicit ExpertsPlan(const ExpertsProblem& problem, std::optional<int> device = std::nullopt);

  /// Enough for any routing of this many tokens, or fewer.
  [[nodiscard]] size_t workspace_bytes(int64_t tokens) const;
  [[nodiscard]] size_t backward_workspace_bytes(int64_t tokens) const;

  /// Throws InputError if a tensor does not fit the plan.
  void run(const ExpertsArguments& arguments, Workspace workspace, Stream stream) const;

  /// Takes the forward run's arguments, and ignores their `out`. It needs nothing that was left in the workspace.
  void run_backward(const ExpertsArguments& arguments, const ExpertsGradients& gradients, Workspace workspace,
                    Stream stream) const;

 private:
  ExpertsProblem problem_;
  std::shared_ptr<const class GpuExperts> gpu_;
};

}  // namespace ziggs
