#include "schedule/estimate.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "schedule/balance.hpp"
#include "schedule/group.hpp"
#include "schedule/pools.hpp"
#include "schedule/simulate.hpp"

namespace ziggs {
namespace {

constexpr size_t sampled_batches = 3;
/// Pools at this share of the work from either end are sampled too, if their work is unlike the typical one's.
constexpr double outer_share = 0.2;
constexpr double unlike_work = 1.5;
constexpr int ordered_groups = 4;

using Members = std::vector<const Bundle*>;

/// A quick guess at a group's cycles, which ordered groups then scale.
double rough_cycles(const Members& members, const Costs& costs) {
  ColumnSet all;
  double steps = 0;
  double longest = 0;
  for (const Bundle* bundle : members) {
    all = unite(all, bundle->columns);
    const double own = ceil_div(count_columns(bundle->columns), costs.columns_per_load);
    steps += own;
    longest = std::max(longest, own);
  }
  return bounds(costs, steps, longest, count_columns(all), static_cast<double>(members.size())).most();
}

double ordered_cycles(const Members& members, const Costs& costs, OrderKind kind) {
  const Group group = make_group(members);
  const Order order = is_plain(kind) ? plain_order(group.demand, group.columns, costs, kind == OrderKind::row_major)
                                     : greedy_order(group.demand, costs);
  return static_cast<double>(task_cycles(order, costs));
}

/// Cuts the groups, by size, into classes of equal total size. One group of each is ordered, and scales the others.
std::vector<double> group_cycles(std::span<const Members> groups, const Costs& costs, OrderKind kind) {
  std::vector<std::pair<double, size_t>> rough;
  double total = 0;
  for (const Members& members : groups) total += rough.emplace_back(rough_cycles(members, costs), rough.size()).first;
  std::ranges::sort(rough);
  std::vector<double> cycles;
  double passed = 0;
  for (int part = 1; cycles.size() < rough.size(); ++part) {
    size_t end = cycles.size();
    do {
      passed += rough[end++].first;
    } while (end < rough.size() && (part == ordered_groups || passed < total * part / ordered_groups));
    const auto [guess, middle] = rough[(cycles.size() + end) / 2];
    const double scale = ordered_cycles(groups[middle], costs, kind) / guess;
    while (cycles.size() < end) cycles.push_back(scale * rough[cycles.size()].first);
  }
  return cycles;
}

double weight(std::span<const Row> rows) {
  double sum = 0;
  for (const Row& row : rows) sum += count_columns(row.columns) + 1;
  return sum;
}

double estimate_from(const Mask& mask, const Goal& goal, const Recipe& recipe, const Sample& sample, OrderKind order) {
  const Costs costs = model_costs(goal, recipe);
  const std::vector<Row> rows = split_rows(mask, sample.pool, recipe);
  const auto batches = batch_rows(rows, recipe);

  // The first batch has the split rows, and stands for itself. Each other sampled batch stands for a stretch.
  std::vector<SheetWork> sheets(1);
  const size_t stretch = ceil_div(batches.size() - 1, sampled_batches - 1);
  for (size_t first = 0; first < batches.size(); first += first == 0 ? 1 : stretch) {
    const size_t end = first == 0 ? 1 : std::min(first + stretch, batches.size());
    const auto batch = batches[(first + end) / 2];
    const std::vector<Bundle> bundles = bundle_rows(batch, recipe);
    const std::vector<double> cycles = group_cycles(group_bundles(bundles, recipe), costs, order);
    for (size_t other = first; other < end; ++other) {
      const double scale = sample.scale * weight(batches[other]) / weight(batch);
      for (const double each : cycles) sheets[0].task_cycles.push_back(static_cast<int64_t>(scale * each));
    }
  }
  sheets[0].partial_tokens = std::ranges::count_if(rows, is_split, &Row::segment) * recipe.row_tokens();
  LaunchWork one_pool = launch_work(mask, goal, recipe);
  one_pool.shape.batch = one_pool.shape.heads = 1;
  return modelled_us(sheets, std::array{uint32_t{0}}, recipe.pooled_heads, one_pool, goal);
}

}  // namespace

std::vector<Sample> sample_pools(const Mask& mask, int pooled_heads) {
  const Pools pools(mask.shape(), pooled_heads);
  const std::vector<int64_t> of_plane = live_pieces(mask);
  std::vector<double> work(pools.count(), 1);
  for (int64_t pool = 0; pool < pools.count(); ++pool) {
    for (int head = 0; head < pooled_heads; ++head)
      work[pool] += static_cast<double>(of_plane[pools.plane(pool, head)]);
  }
  // Weighted by work, so that many empty pools do not outvote the ones that take the time.
  const double total = std::ranges::fold_left(work, 0.0, std::plus());
  const double typical = std::inner_product(work.begin(), work.end(), work.begin(), 0.0) / total;
  std::vector<double> ascending = work;
  std::ranges::sort(ascending);
  const auto at_share = [&](double share) {
    double passed = 0;
    return *std::ranges::find_if(ascending, [&](double each) { return (passed += each) >= share * total; });
  };
  std::vector<Sample> samples;
  for (const double wanted : {typical, at_share(outer_share), at_share(1 - outer_share)}) {
    const auto nearest = std::ranges::min_element(work, {}, [&](double each) { return std::abs(each - wanted); });
    const double ratio = samples.empty() ? 0 : *nearest / work[samples.front().pool];
    if (ratio * unlike_work > 1 && ratio < unlike_work) continue;
    samples.push_back({nearest - work.begin(), total / static_cast<double>(work.size()) / *nearest});
  }
  return samples;
}

double estimate_us(const Mask& mask, const Goal& goal, const Recipe& recipe, std::span<const Sample> samples,
                   OrderKind order) {
  double sum = 0;
  for (const Sample& sample : samples) sum += estimate_from(mask, goal, recipe, sample, order);
  return sum / static_cast<double>(samples.size());
}

}  // namespace ziggs
