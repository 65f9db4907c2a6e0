#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "ziggs/select.hpp"
#include "ziggs/tensor.hpp"

namespace ziggs {

struct AuditArguments {
  ConstTensor q;  ///< [batch, heads, queries, head dim]
  ConstTensor k;  ///< [batch, key/value heads, keys, head dim]
  ConstTensor v;  ///< [batch, key/value heads, keys, value dim]
  /// Contiguous, of `selection_shape`: the blocks that dense attention reads and the selection does not. It may be
  /// null.
  bool* dropped = nullptr;
  /// Contiguous [batch, heads, queries]: each query's mass, or 1 if it can see no key. It may be null.
  float* mass = nullptr;
};

/// How a selection compares with the one that a lower precision makes.
struct SelectionStability {
  double same_rows = 1;  ///< The share of block rows that keep the same blocks, among those that have a choice.
  double overlap = 1;    ///< The blocks that both keep, over those that either keeps. Forced blocks are left out.
};

/// A query's *mass* is the share of its dense attention weights that lies in kept blocks. Queries that can see no key
/// are left out. A NaN in any query's attention shows in the figures.
struct Audit {
  int64_t visible_blocks = 0;  ///< Those that dense attention reads, over all batch items and heads.
  int64_t kept_blocks = 0;
  double mean_mass = 1;
  double worst_mass = 1;
  std::array<int64_t, 3> worst_query{};  ///< The batch item, head and query that has the worst mass.
  double max_error = 0;                  ///< The largest difference from an element of dense attention's output.
  double relative_error = 0;             ///< The norm of all differences, over the norm of dense attention's output.
  SelectionStability bf16;
  SelectionStability int8;
};

/// Selects blocks for tensors in host memory, and compares attention over them with dense attention, both in float64.
/// Its time grows with queries times keys, but its own memory only with their sum.
Audit audit_on_cpu(const AuditArguments& arguments, const SelectionOptions& options);

/// The same for tensors and outputs on a GPU, which is the calling thread's current one if `device` is unset. The block
/// is a multiple of 16. Both attentions are the GPU's own, so the masses have the precision of fp32, and the outputs
/// are compared after rounding to their dtype. It may compile, allocates on both sides, and waits for the device.
Audit audit_on_gpu(const AuditArguments& arguments, const SelectionOptions& options, Stream stream,
                   std::optional<int> device = std::nullopt);

}  // namespace ziggs
