#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "ziggs/mask.hpp"
#include "ziggs/plan.hpp"
#include "ziggs/tensor.hpp"

namespace ziggs {

/// How a block of scaled queries scores a block of keys.
enum class BlockScore : uint8_t {
  mean,     ///< The mean query times the mean key.
  min_max,  ///< The mean over the queries of the most that any key within the block's range in each dim could score.
};

/// A *block row* is a block of queries. Each keeps its forced blocks, and then the others from the highest score down,
/// until it has `top_k` blocks or `mass`, whichever comes first. At least one of the two must be set.
struct SelectionOptions {
  int64_t block = 64;
  BlockScore score = BlockScore::mean;
  std::optional<int64_t> top_k;  ///< Forced blocks count towards it.
  std::optional<double> mass;    ///< A share of the softmax of the scores, above 0 and at most 1.
  int64_t sink_blocks = 1;       ///< Forces the first blocks.
  /// 1 forces the blocks at the queries' own positions, and each further one the next block on either side.
  int64_t local_blocks = 1;
  /// A block row then reads no query after its first, and only the keys before the block that holds that one's
  /// position.
  bool causal = false;
  /// The key position of the first query. Causal and local blocks need it if the lengths differ.
  std::optional<int64_t> query_offset;
  bool share_heads = false;  ///< One selection for all query heads of a key/value head.
  /// Scores in 8 bits first, and ranks only this many blocks in full precision. Forced blocks count towards it.
  std::optional<int64_t> shortlist;
  std::optional<float> scale;  ///< One over the square root of the head dim, if unset.
  /// Scores a causal block row by its own queries. That suits a prompt, but leaks the future into training.
  bool look_ahead = false;
};

struct SelectionArguments {
  ConstTensor q;  ///< [batch, heads, queries, head dim]
  ConstTensor k;  ///< [batch, key/value heads, keys, head dim]
  /// Contiguous, of `selection_shape`. Every entry is written.
  bool* kept = nullptr;
};

/// [batch, heads, query blocks, key blocks]. Throws InputError unless the shapes and the options fit each other.
Axes selection_shape(const Axes& q_shape, const Axes& k_shape, const SelectionOptions& options);

/// Chooses blocks for tensors in host memory. Throws InputError for a bad argument, but never for what it holds.
void select_blocks_on_cpu(const SelectionArguments& arguments, const SelectionOptions& options);

/// Selection for tensors of one dtype and any shape, ready to run on one device. A GPU sums in fp32, so where two
/// scores are equal but for rounding it may choose otherwise than the CPU.
class SelectionPlan {
 public:
  /// The device is a GPU's ordinal or `cpu_device`. It is the calling thread's current GPU, if unset.
  explicit SelectionPlan(DataType dtype, std::optional<int> device = std::nullopt);

  /// It depends on the shapes and the options.
  [[nodiscard]] size_t workspace_bytes(const SelectionArguments& arguments, const SelectionOptions& options) const;

  /// Throws InputError for a bad argument, but never for what it holds.
  void run(const SelectionArguments& arguments, const SelectionOptions& options, Workspace workspace,
           Stream stream) const;

 private:
  DataType dtype_;
  std::shared_ptr<const class GpuSelection> gpu_;
};

/// The token mask of a selection in host memory, for `compile`. If causal, it has no key after its query.
Mask selection_mask(const SelectionArguments& arguments, const SelectionOptions& options);

}  // namespace ziggs
