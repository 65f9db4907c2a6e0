// Searches ways to split and order a mask, and lets the cost model choose.
#include "ziggs/reorder.hpp"

#include <algorithm>

#include "reorder/arrange.hpp"
#include "reorder/compile.hpp"
#include "reorder/pieces.hpp"
#include "schedule/cost.hpp"
#include "schedule/workload.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr size_t max_parts = 3;
/// What is peeled off is chance, and not structure, if it has a smaller share of the pairs or a lower fill.
constexpr double least_peeled_share = 0.02;
constexpr double least_peeled_fill = 1.0 / piece_tokens;
/// The model cannot tell closer times apart.
constexpr double least_gain = 1.05;

using Parts = std::vector<Arranged>;

bool is_moved(const TokenOrder& order, int64_t tokens) {
  return std::ssize(order) != tokens || !std::ranges::is_sorted(order);
}

/// Each order that moves tokens costs a pass that reads and writes their rows. One more reads every part's outputs,
/// with their log-sum-exps if they are to be merged, and writes the result.
double moving_us(const Parts& parts, const MaskShape& shape, const Goal& goal) {
  const Problem& problem = goal.problem;
  const OperandBytes bytes = operand_bytes(goal.operation, problem);
  const double empty_launch_us = launch_us(goal, {}, 0, 0);
  const auto pass_us = [&](int64_t head_bytes, int heads) {
    return empty_launch_us +
           static_cast<double>(head_bytes) * heads * problem.batch / (goal.target.memory_gb_per_s * 1e3);
  };
  const bool merges = parts.size() > 1;
  double total_us = 0;
  int64_t output_bytes = shape.queries * bytes.stored;
  for (const auto& [mask, queries, keys] : parts) {
    if (is_moved(queries, shape.queries)) total_us += pass_us(2 * std::ssize(queries) * bytes.held, problem.heads);
    if (is_moved(keys, shape.keys)) total_us += pass_us(2 * std::ssize(keys) * bytes.streamed, problem.kv_heads);
    output_bytes += std::ssize(queries) * (bytes.stored + (merges ? element_bytes(DataType::fp32) : 0));
  }
  if (merges || is_moved(parts.front().queries, shape.queries)) total_us += pass_us(output_bytes, problem.heads);
  return total_us;
}

/// Ranks by the model's quick estimates.
class PartSearch {
 public:
  PartSearch(const Mask& mask, const Goal& goal, bool shared) : mask_(mask), goal_(goal), shared_(shared) {}

  /// No parts if the mask is best as it is.
  Parts run() {
    if (is_full(mask_)) return {};
    best_us_ = estimate(mask_);
    const Arranged given = as_given(mask_);
    const std::optional<Arranged> chain = offer_with({}, 0, given);
    if (shared_) return std::move(best_);
    split(given);
    // A mask may show its dense part only in another order.
    if (best_.size() < 2) split(chain);
    return std::move(best_);
  }

 private:
  [[nodiscard]] double estimate(const Mask& mask) const { return quick_estimate_us(mask, goal_); }

  [[nodiscard]] double total_us(const Parts& parts, double parts_us) const {
    return parts_us + (shared_ ? 0 : moving_us(parts, mask_.shape(), goal_));
  }

  /// Tries `rest`, reordered, as the last part. Returns the arrangement of it from which another could be peeled.
  std::optional<Arranged> offer_with(Parts parts, double parts_us, const Arranged& rest) {
    auto [fullest, chain] = arrange(rest, shared_);
    if (!fullest) return std::move(chain);
    parts.push_back(*fullest);
    if (const double time_us = total_us(parts, parts_us + estimate(fullest->mask)); time_us < best_us_) {
      best_us_ = time_us;
      best_ = std::move(parts);
    }
    return is_full(fullest->mask) ? std::nullopt : std::move(chain);
  }

  /// Takes as a part what is dense under the orders in hand, finds new orders for the rest, and repeats.
  void split(std::optional<Arranged> rest) {
    Parts parts;
    double parts_us = 0;
    while (rest && parts.size() + 1 < max_parts) {
      const auto [dense, sparse] = peel(rest->mask);
      const double share = static_cast<double>(dense.live_pairs()) / static_cast<double>(rest->mask.live_pairs());
      if (share < least_peeled_share || tile_fill(dense) < least_peeled_fill || sparse.live_pairs() == 0) return;
      parts.push_back({dense, rest->queries, rest->keys});
      parts_us += estimate(dense);
      if (total_us(parts, parts_us) >= best_us_) return;
      rest = offer_with(parts, parts_us, {sparse, rest->queries, rest->keys});
    }
  }

  const Mask& mask_;
  const Goal& goal_;
  bool shared_;
  Parts best_;
  double best_us_ = 0;
};

Reordering compiled(const Parts& parts, const Goal& goal) {
  Reordering result;
  for (const auto& [mask, queries, keys] : parts) {
    Program program = compile_program(mask, goal, {.kind = OrderKind::greedy}).program;
    result.parts_us += program.microseconds;
    result.parts.push_back({{.mask = mask, .programs = {std::move(program)}}, queries, keys});
  }
  return result;
}

double fill_of(int64_t pairs, int64_t pieces) {
  return pieces == 0 ? 1 : static_cast<double>(pairs) / static_cast<double>(pieces * piece_tokens * piece_tokens);
}

}  // namespace

Reordering reorder(const Mask& mask, const Problem& problem, const ReorderOptions& options) {
  const MaskShape& shape = mask.shape();
  if (options.shared && shape.queries != shape.keys) {
    refuse("the mask has ", shape.queries, " queries and ", shape.keys,
           " keys, but a shared order needs as many of each.");
  }
  const Goal goal = make_goal(Operation::attention, problem, shape, find_target(options.gpu));
  Reordering given = compiled({as_given(mask)}, goal);
  given.given_us = given.parts_us;
  const Parts parts = PartSearch(mask, goal, options.shared).run();
  if (parts.empty()) return given;

  Reordering found = compiled(parts, goal);
  found.given_us = given.given_us;
  found.moving_us = options.shared ? 0 : moving_us(parts, shape, goal);
  found.pays = least_gain * (found.parts_us + found.moving_us) < found.given_us;
  return found.pays ? std::move(found) : std::move(given);
}

double tile_fill(const Mask& mask) { return fill_of(mask.live_pairs(), count_pieces(mask)); }

double tile_fill(const Reordering& reordering) {
  int64_t pairs = 0;
  int64_t pieces = 0;
  for (const MaskPart& part : reordering.parts) {
    pairs += part.schedule.mask.live_pairs();
    pieces += count_pieces(part.schedule.mask);
  }
  return fill_of(pairs, pieces);
}

}  // namespace ziggs
