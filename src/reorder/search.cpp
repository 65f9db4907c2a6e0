#include "reorder/search.hpp"

#include <algorithm>

#include "reorder/arrange.hpp"
#include "reorder/pieces.hpp"
#include "schedule/cost.hpp"
#include "schedule/parts.hpp"
#include "ziggs/reorder.hpp"

namespace ziggs {
namespace {

constexpr int64_t most_reordered_tokens = int64_t{1} << 18;
/// What is peeled off is chance, and not structure, if it has a smaller share of the pairs or a lower fill.
constexpr double least_peeled_share = 0.02;
constexpr double least_peeled_fill = 1.0 / piece_tokens;

/// Some parts, with each one's pairs in its own orders.
struct Draft {
  std::vector<TokenPart> parts;
  std::vector<Mask> masks;

  [[nodiscard]] Draft with(const Arranged& next, std::optional<Mask> area = std::nullopt) const {
    Draft longer = *this;
    longer.parts.push_back(
        {{next.queries.begin(), next.queries.end()}, {next.keys.begin(), next.keys.end()}, std::move(area)});
    longer.masks.push_back(next.mask);
    return longer;
  }
};

double estimate(const Reordered& tokens, const Goal& goal) {
  return tokens.whole_us(rank_recipes(tokens.held, goal, OrderKind::greedy, false).front().modelled_us, goal);
}

/// Gathering would break up the blocks of a sparse operand that are whole pieces.
bool can_gather(const Workload& workload) {
  return workload.goal.operation != Operation::linear &&
         !(workload.blocks && workload.blocks->block() % piece_tokens == 0);
}

/// Ranks by the model's quick estimates.
class PartSearch {
 public:
  PartSearch(const Workload& workload, double margin)
      : goal_(workload.goal), best_us_(margin * estimate({{}, workload.mask}, goal_)) {}

  std::optional<Reordered> run(const Arranged& given) && {
    const std::optional<Arranged> chain = offer_with({}, given);
    split(given);
    // A mask may show its dense part only in another order.
    if (!best_ || best_->parts.size() < 2) split(chain);
    return std::move(best_);
  }

 private:
  [[nodiscard]] Reordered joined(const Draft& draft) const {
    return {draft.parts, held_rows_mask(goal_.operation, goal_.problem, join_diagonally(draft.masks))};
  }

  /// Tries `rest`, reordered, as the last part. Returns the arrangement of it from which another could be peeled.
  std::optional<Arranged> offer_with(const Draft& draft, const Arranged& rest) {
    auto [fullest, chain] = arrange(rest, false);
    if (!fullest) return std::move(chain);
    Reordered candidate = joined(draft.with(*fullest));
    if (const double time_us = estimate(candidate, goal_); time_us < best_us_) {
      best_us_ = time_us;
      best_ = std::move(candidate);
    }
    return is_full(fullest->mask) ? std::nullopt : std::move(chain);
  }

  /// Takes as a part what is dense under the orders in hand, finds new orders for the rest, and repeats.
  void split(std::optional<Arranged> rest) {
    Draft draft;
    while (rest && draft.parts.size() + 1 < max_parts) {
      const auto [area, dense, sparse] = peel(rest->mask);
      const double share = static_cast<double>(dense.live_pairs()) / static_cast<double>(rest->mask.live_pairs());
      if (share < least_peeled_share || tile_fill(dense) < least_peeled_fill || sparse.live_pairs() == 0) return;
      draft = draft.with({dense, rest->queries, rest->keys}, area);
      // Even a last part with no pair would cost its rows.
      if (estimate(joined(draft.with({nothing_like(dense)})), goal_) >= best_us_) return;
      rest = offer_with(draft, {sparse, rest->queries, rest->keys});
    }
  }

  static Mask nothing_like(const Mask& mask) {
    MaskBuilder builder(mask.shape());
    builder.add_rows({}, mask.shape().planes() * mask.shape().queries);
    return std::move(builder).finish();
  }

  const Goal& goal_;
  double best_us_;
  std::optional<Reordered> best_;
};

}  // namespace

double Reordered::whole_us(double modelled_us, const Goal& goal) const {
  return parts.empty() ? modelled_us : gathered_us(goal, modelled_us, parts.size() > 1 ? held.shape().queries : 0);
}

void Reordered::adopt(Program& program, const Goal& goal) const {
  program.parts = parts;
  program.microseconds = whole_us(program.microseconds, goal);
}

std::optional<Reordered> find_reordered(const Workload& workload, const Ordering& ordering, double margin) {
  const Mask& mask = workload.user_mask;
  if (ordering.kind != OrderKind::learned || !can_gather(workload) ||
      std::max(mask.shape().queries, mask.shape().keys) > most_reordered_tokens || is_full(mask)) {
    return std::nullopt;
  }
  return PartSearch(workload, margin).run(as_given(mask));
}

std::optional<Reordered> reuse_parts(const Workload& workload, const std::vector<TokenPart>& parts) {
  if (!can_gather(workload)) return std::nullopt;
  const Goal& goal = workload.goal;
  Reordered tokens{parts, workload.mask_of({.operation = goal.operation, .problem = goal.problem, .parts = parts})};
  if (estimate(tokens, goal) >= clear_gain * estimate({{}, workload.mask}, goal)) return std::nullopt;
  return tokens;
}

}  // namespace ziggs
