#include "schedule/workload.hpp"

#include <mutex>
#include <utility>

#include "schedule/parts.hpp"
#include "schedule/pools.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {

namespace {

/// Lays each `group` of neighbouring heads side by side, as one head.
Mask join_heads(const Mask& mask, int64_t group) {
  const MaskShape& shape = mask.shape();
  const int64_t head_keys = round_up(shape.keys, largest_unit);
  if (group > max_streamed_heads || head_keys * group > max_mask_tokens ||
      (shape.heads > 1 && shape.heads % group != 0)) {
    refuse("a key/value head has ", group, " query heads of ", shape.keys,
           " queries, but the backward pass takes at most ", max_streamed_heads, " heads, with ", max_mask_tokens,
           " queries in all.");
  }
  const MaskShape joined{shape.batch, ceil_div(shape.heads, group), shape.queries, head_keys * group};
  MaskBuilder builder(joined);
  // Distinct pieces that are interned in order keep their ids.
  for (const Piece& piece : mask.pieces()) builder.intern(piece);
  std::vector<Run> runs;
  for (int64_t plane = 0; plane < joined.planes(); ++plane) {
    for (int64_t strip = 0; strip < shape.strips(); ++strip) {
      runs.clear();
      for (int64_t head = 0; head < group; ++head) {
        const auto ids = mask.strip_ids(shape.plane(plane / joined.heads, plane % joined.heads * group + head));
        for (const Run& run : mask.runs(ids[strip])) runs.emplace_back(run).first += head * head_keys / piece_tokens;
      }
      builder.add_strip(runs);
    }
  }
  return std::move(builder).finish();
}

}  // namespace

Mask held_rows_mask(Operation operation, const Problem& problem, const Mask& mask) {
  if (!streams_queries(operation)) return mask;
  return problem.streamed_heads > 1 ? join_heads(mask.transposed(), problem.streamed_heads) : mask.transposed();
}

Mask held_rows_mask(const Program& program, const Mask& mask) {
  return held_rows_mask(program.operation, program.problem,
                        program.parts.empty() ? mask : join_diagonally(part_masks(mask, program.parts)));
}

std::vector<Operation> passes_of(Operation operation) {
  if (operation == Operation::backward_queries) return {operation, Operation::backward_keys};
  return {operation};
}

Goal make_goal(Operation operation, Problem problem, const MaskShape& shape, const Target& target) {
  if (operation == Operation::sddmm) {
    problem.value_dim = problem.head_dim;
  } else if (!is_attention(operation)) {
    problem.head_dim = problem.value_dim;
  }
  if (!is_attention(operation)) problem.features = {};
  if (operation == Operation::linear) {
    problem.batch = static_cast<int>(shape.batch);
    problem.heads = static_cast<int>(shape.heads);
  }
  if (operation == Operation::linear || operation == Operation::spmm_transposed) problem.kv_heads = problem.heads;
  check_problem(operation, problem, shape);
  problem.streamed_heads = operation == Operation::backward_keys ? problem.head_group() : 1;
  problem.heads /= problem.streamed_heads;
  return {operation, problem, target};
}

/// The tuner asks for the same mask with each candidate.
struct Workload::Reordered {
  std::mutex lock;
  std::vector<TokenPart> parts;
  std::optional<Mask> mask;
};

Workload::Workload(Operation of_operation, const Mask& of_mask, int64_t block, const Problem& of_problem,
                   const Target& target)
    : goal(make_goal(of_operation, of_problem, of_mask.shape(), target)),
      user_mask(of_mask),
      mask(held_rows_mask(of_operation, goal.problem, user_mask)),
      reordered_(std::make_shared<Reordered>()) {
  if (is_attention(of_operation)) return;
  blocks.emplace(user_mask, block);
  goal.block = block;
}

Mask Workload::mask_of(const Program& program) const {
  if (program.parts.empty()) return mask;
  const std::scoped_lock lock(reordered_->lock);
  std::optional<Mask>& kept = reordered_->mask;
  if (!kept || reordered_->parts != program.parts) {
    kept = held_rows_mask(program, user_mask);
    reordered_->parts = program.parts;
  }
  return *kept;
}

int64_t Workload::sparse_offset(int64_t plane, int64_t row, int64_t column) const {
  if (transposed()) std::swap(row, column);
  const int64_t block = blocks->block();
  return (blocks->index(plane, row / block, column / block) * block + row % block) * block + column % block;
}

}  // namespace ziggs
