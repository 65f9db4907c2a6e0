#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "schedule/compile.hpp"
#include "ziggs/blocks.hpp"

namespace ziggs {

constexpr bool streams_queries(Operation operation) {
  return operation == Operation::spmm_transposed || operation == Operation::backward_keys;
}

/// The mask whose rows the operation's consumers hold. The scheduler, the records and the checker see only this one.
/// For `backward_keys`, the queries of the streamed heads lie side by side, each head's padded to whole units.
Mask held_rows_mask(Operation operation, const Problem& problem, const Mask& mask);
/// The same, for the program's parts, if it has any. Throws InputError if they do not fit the mask.
Mask held_rows_mask(const Program& program, const Mask& mask);

/// The operations that run in turn when a user asks for one.
std::vector<Operation> passes_of(Operation operation);

/// Drops from the problem what the operation ignores, so that equal work has equal goals. Throws InputError if the
/// problem does not fit the user's mask.
Goal make_goal(Operation operation, Problem problem, const MaskShape& shape, const Target& target);

/// An operation under a user's mask: all that its tensors and its results depend on.
struct Workload {
  /// `block` is the sparse operand's.
  Workload(Operation of_operation, const Mask& of_mask, int64_t block, const Problem& of_problem, const Target& target);

  Goal goal;
  Mask user_mask;
  Mask mask;                          ///< As `held_rows_mask` gives it.
  std::optional<BlockLayout> blocks;  ///< Of the user's mask. Attention has none.

  /// What a program's tasks cover.
  [[nodiscard]] Mask mask_of(const Program& program) const;
  [[nodiscard]] bool transposed() const { return goal.operation == Operation::spmm_transposed; }
  /// Where a pair of `mask` lies, in elements from its plane's first block.
  [[nodiscard]] int64_t sparse_offset(int64_t plane, int64_t row, int64_t column) const;

 private:
  struct Reordered;
  std::shared_ptr<Reordered> reordered_;
};

}  // namespace ziggs
