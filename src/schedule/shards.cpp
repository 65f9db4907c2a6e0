#include "schedule/shards.hpp"

#include <algorithm>
#include <numeric>

#include "mask/algebra.hpp"
#include "support/text.hpp"
#include "target/target.hpp"

namespace ziggs {
namespace {

/// Moving a query and its result costs about what so many of its pairs do, even if it has none.
constexpr int64_t pairs_per_query = 64;

/// Swaps one bundle of the busiest rank for a lighter one, if that lowers the busier of the two ranks.
bool improve(std::span<const int64_t> costs, std::span<size_t> ranks, std::span<int64_t> work) {
  const size_t busiest = std::ranges::max_element(work) - work.begin();
  for (size_t heavy = 0; heavy < costs.size(); ++heavy) {
    for (size_t light = 0; ranks[heavy] == busiest && light < costs.size(); ++light) {
      const int64_t moved = costs[heavy] - costs[light];
      if (moved <= 0 || work[ranks[light]] + moved >= work[busiest]) continue;
      work[busiest] -= moved;
      work[ranks[light]] += moved;
      std::swap(ranks[heavy], ranks[light]);
      return true;
    }
  }
  return false;
}

HeadShares share_bundles(std::span<const int64_t> head_costs, int bundle_heads, int rank_count) {
  std::vector<int64_t> costs(head_costs.size() / bundle_heads);
  for (size_t head = 0; head < head_costs.size(); ++head) costs[head / bundle_heads] += head_costs[head];
  std::vector<size_t> order(costs.size());
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t bundle) { return costs[bundle]; });

  HeadShares shares{bundle_heads, std::vector<std::vector<int64_t>>(rank_count), std::vector<int64_t>(rank_count)};
  std::vector<size_t> ranks(costs.size());
  for (const size_t bundle : order) {
    ranks[bundle] = std::ranges::min_element(shares.work) - shares.work.begin();
    shares.work[ranks[bundle]] += costs[bundle];
  }
  while (improve(costs, ranks, shares.work)) {
  }
  for (int64_t head = 0; head < std::ssize(head_costs); ++head)
    shares.heads[ranks[head / bundle_heads]].push_back(head);
  return shares;
}

}  // namespace

HeadShares share_out_heads(const Mask& mask, const Problem& problem, int ranks) {
  const MaskShape& shape = mask.shape();
  check_problem(problem, shape);
  if (ranks < 1 || ranks > problem.heads) refuse(ranks, " ranks cannot share ", problem.heads, " heads.");
  const std::vector<int64_t> pairs = live_pairs_by_head(mask);
  std::vector<int64_t> costs(problem.heads);
  for (size_t head = 0; head < costs.size(); ++head) {
    costs[head] = pairs[head % pairs.size()] + pairs_per_query * shape.batch * shape.queries;
  }
  HeadShares finest = share_bundles(costs, 1, ranks);
  const int64_t least = std::ranges::max(finest.work);
  for (int heads = problem.head_group(); heads > 1; --heads) {
    if (problem.head_group() % heads != 0 || problem.heads / heads < ranks) continue;
    HeadShares shares = share_bundles(costs, heads, ranks);
    if (std::ranges::max(shares.work) <= least + least / 20) return shares;
  }
  return finest;
}

}  // namespace ziggs
