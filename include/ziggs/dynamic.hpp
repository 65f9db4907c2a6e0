// Attention under a mask that lies where the tensors do, and may change at every call. Each run plans its own tasks on
// the GPU. ziggs/plan.hpp says what a plan and a run may do.
#pragma once

#include <memory>

#include "ziggs/attention.hpp"
#include "ziggs/program.hpp"

namespace ziggs {

enum class MaskForm : uint8_t {
  blocks,     ///< bool [batch, heads, query blocks, key blocks]
  indices,    ///< int32 [batch, heads, query blocks, any]: each row's key blocks in any order, or -1 for none.
  documents,  ///< int32 [batch, 1, 1, documents + 1]: where each starts, and where the last ends.
};

/// Its batch may be 1, and its heads 1 or the key/value heads.
struct DynamicMask {
  MaskForm form = MaskForm::blocks;
  const void* data = nullptr;  ///< Contiguous.
  Axes shape{};
  bool causal = false;  ///< The options' `query_offset` is the key position of the first query.

  /// Whether the query heads of each key/value head have one mask.
  [[nodiscard]] bool is_shared(const Problem& problem) const { return shape[1] <= problem.kv_heads; }
};

/// The lengths are each run's own.
struct DynamicProblem {
  Problem problem;
  int block = 64;  ///< A multiple of 16. For documents it only bounds the size of a tile.
  /// A kernel for each pass, such as a tuned one: attention has one pass, and backward two. Empty for the defaults.
  std::vector<KernelConfig> kernels{};
  /// Promises that every mask `is_shared`. A tile can then take a small block of several query heads.
  bool shared_mask = false;
};

/// Reads a mask in host memory. Throws InputError, with its place, for an index that is out of range.
[[nodiscard]] Mask to_mask(const DynamicMask& mask, int block, int64_t queries, int64_t keys, int64_t query_offset = 0);

class DynamicPass;

template <class Arguments>
class DynamicPlan {
 public:
  /// `device` is as in `PlanOptions`.
  explicit DynamicPlan(const DynamicProblem& problem, std::optional<int> device = {});

  [[nodiscard]] size_t workspace_bytes(const DynamicMask& mask, const Arguments& arguments) const;

  /// An index that is out of range is never followed. A GPU gives NaN in the rows of the output that it was for, and
  /// the CPU throws InputError.
  void run(const DynamicMask& mask, const Arguments& arguments, Workspace workspace, Stream stream) const;

 private:
  DynamicProblem problem_;
  std::vector<std::shared_ptr<const DynamicPass>> passes_;  // None on the CPU.
};

using DynamicAttentionPlan = DynamicPlan<AttentionArguments>;
using DynamicAttentionBackwardPlan = DynamicPlan<AttentionBackwardArguments>;

}  // namespace ziggs
