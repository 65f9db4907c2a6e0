// Searches recipes in rounds. Each round varies one choice of the best few recipes so far.
#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "schedule/compile.hpp"
#include "schedule/estimate.hpp"
#include "schedule/group.hpp"
#include "schedule/pools.hpp"
#include "support/parallel.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

/// A recipe's variants are tried if it is among the best `leaders` of unlike kernels, and within `margin` of the best.
struct Breadth {
  size_t leaders;
  double margin;
};
constexpr Breadth narrow_search{3, 1.25};
constexpr Breadth wide_search{5, 1.8};
/// The live blocks of all the samples that refining may group.
constexpr int64_t refined_blocks = int64_t{1} << 23;
constexpr int long_ring_slots = 12;

class Search {
 public:
  Search(const Mask& mask, const Goal& goal, OrderKind order, bool wide)
      : mask_(mask), goal_(goal), order_(order), wide_(wide) {}

  std::vector<RankedRecipe> run() {
    try_all(first_recipes());
    vary(&Search::other_groupings);
    vary(&Search::other_splits);
    // Which split is best depends on how the tasks fill the GPU.
    vary(&Search::other_group_sizes, 2);
    shorten_rings();
    if (wide_) vary(&Search::fewer_slots);
    return std::move(ranked_);
  }

  std::vector<RankedRecipe> refine(std::vector<RankedRecipe> ranked) {
    ranked_ = std::move(ranked);
    blocks_left_ = refined_blocks;
    for (int round = 0; round < 2; ++round) {
      vary(&Search::every_split);
      vary(&Search::every_group_size);
    }
    return std::move(ranked_);
  }

 private:
  using Recipes = std::vector<Recipe>;

  struct Rows {
    int64_t count = 0;
    int64_t columns = 0;
    int longest = 0;
    int usual = 0;  ///< The longest of those within twice the median.
    [[nodiscard]] int mean() const { return static_cast<int>(columns / count) + 1; }
  };

  const Sample& sample(int pooled_heads) {
    if (!samples_.contains(pooled_heads)) samples_[pooled_heads] = sample_pools(mask_, pooled_heads);
    return samples_[pooled_heads].front();
  }

  Rows count_rows(const Recipe& recipe) {
    std::vector<int> lengths;
    for (const Row& row : split_rows(mask_, sample(recipe.pooled_heads).pool, recipe)) {
      lengths.push_back(count_columns(row.columns));
    }
    std::ranges::sort(lengths);
    return {.count = std::ssize(lengths),
            .columns = std::ranges::fold_left(lengths, int64_t{0}, std::plus()),
            .longest = lengths.back(),
            .usual = *(std::ranges::upper_bound(lengths, 2 * lengths[lengths.size() / 2]) - 1)};
  }

  [[nodiscard]] int64_t pools(const Recipe& recipe) const {
    return int64_t{goal_.problem.batch} * goal_.problem.heads / recipe.pooled_heads *
           value_slices(goal_.operation, recipe.kernel, goal_.problem);
  }

  /// Splits rows that are over `factor` times the mean, or that are too few to give every consumer `turns` jobs.
  Recipe with_split(const Recipe& recipe, int factor, int turns) {
    const Rows rows = count_whole_rows(recipe);
    const int64_t places = int64_t{goal_.target.multiprocessors} * recipe.kernel.consumers * recipe.rows_per_job();
    const int64_t segments = places * turns / pools(recipe) / rows.count;
    int64_t most = int64_t{factor} * rows.mean();
    if (segments > 1) most = std::min(most, ceil_div<int64_t>(rows.mean(), segments));
    return split_at(recipe, most, rows);
  }

  [[nodiscard]] Recipe split_at(Recipe recipe, int64_t most, const Rows& rows) const {
    const int64_t width = recipe.columns_per_load();
    most = round_up(std::max(most, 4 * width), width);
    recipe.split_columns = most < rows.longest ? static_cast<int>(most) : unsplit(recipe);
    return recipe;
  }

  [[nodiscard]] int unsplit(const Recipe& recipe) const {
    return static_cast<int>(ceil_div(mask_.shape().keys, recipe.column_tokens()));
  }

  [[nodiscard]] int most_pooled_heads() const {
    int heads = std::min(goal_.problem.head_group(), max_pooled_heads);
    while (goal_.problem.head_group() % heads != 0) --heads;
    return order_ == OrderKind::unshared ? 1 : heads;
  }

  /// Each kernel, on the mask's own blocks. Tiles much smaller than those cannot win, and are slow to schedule.
  Recipes first_recipes() {
    const auto queries =
        static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(mask_.shape().queries, largest_unit)));
    const int unit = std::clamp(queries, piece_tokens, natural_block(mask_));
    std::vector<KernelConfig> configs = default_configs(goal_.operation, goal_.problem, goal_.target);
    const int least_rows = std::min(unit, std::ranges::max(configs, {}, &KernelConfig::rows).rows) / 2;
    std::erase_if(configs, [&](const KernelConfig& config) { return config.rows < least_rows; });
    if (order_ == OrderKind::unshared) {
      // Rows in one job would share their loads.
      const int most_rows = std::max(unit, std::ranges::min(configs, {}, &KernelConfig::rows).rows);
      std::erase_if(configs, [&](const KernelConfig& config) { return config.rows > most_rows; });
    }
    Recipes recipes;
    for (const KernelConfig& config : configs) {
      recipes.push_back({.kernel = config,
                         .unit = std::max(unit, least_unit(goal_.operation, config)),
                         .pooled_heads = most_pooled_heads(),
                         .group_jobs = config.consumers,
                         .by_similarity = !is_plain(order_)});
    }
    const auto too_large = [&](const Recipe& recipe) { return live_blocks(mask_, recipe) > max_live_blocks; };
    if (std::ranges::all_of(recipes, too_large)) {
      for (Recipe& recipe : recipes) {
        recipe.pooled_heads = 1;
        if (order_ != OrderKind::unshared) recipe.unit = largest_unit;
      }
      check_size(mask_, std::ranges::min(recipes, {}, [&](const Recipe& each) { return live_blocks(mask_, each); }));
    }
    std::erase_if(recipes, too_large);
    for (Recipe& recipe : recipes) recipe = with_split(recipe, 3, 1);
    return recipes;
  }

  Recipes other_groupings(const Recipe& base) {
    Recipes recipes;
    if (base.by_similarity) recipes.emplace_back(base).by_similarity = false;
    if (base.pooled_heads > 1) {
      Recipe single = base;
      single.pooled_heads = 1;
      recipes.push_back(with_split(single, 3, 1));
    }
    if (order_ == OrderKind::unshared) return recipes;
    for (Recipe coarser = base; (coarser.unit *= 2) <= std::max(base.kernel.rows, base.kernel.keys);) {
      recipes.push_back(with_split(coarser, 3, 1));
    }
    return recipes;
  }

  Rows count_whole_rows(Recipe recipe) {
    recipe.split_columns = 0;
    return count_rows(recipe);
  }

  Recipes other_splits(const Recipe& base) {
    Recipes recipes{with_split(base, 2, 2), with_split(base, 6, 1), base};
    recipes.back().split_columns = unsplit(base);
    // Segments that are as long as the other rows can join those that load their columns anyway.
    const Rows rows = count_whole_rows(base);
    if (rows.usual < rows.longest && !is_plain(order_)) {
      recipes.emplace_back(split_at(base, rows.usual, rows)).by_similarity = true;
    }
    return recipes;
  }

  Recipes every_split(const Recipe& base) {
    const Rows rows = count_whole_rows(base);
    Recipes recipes;
    for (int64_t most = std::max(rows.usual, 4);; most += most / 4) {
      for (const bool similar : {true, false}) recipes.emplace_back(split_at(base, most, rows)).by_similarity = similar;
      if (most >= rows.longest) return recipes;
    }
  }

  /// With few consumers, a job that has no others beside it wastes too much for any size but whole turns to win.
  Recipes every_group_size(const Recipe& base) {  // NOLINT(readability-convert-member-functions-to-static)
    const int consumers = base.kernel.consumers;
    const int stride = consumers <= 4 ? consumers : 1;
    Recipes recipes;
    for (int size = round_up(consumers * 2 / 3 + 1, stride); size <= max_task_jobs; size += stride) {
      recipes.emplace_back(base).group_jobs = size;
    }
    return recipes;
  }

  /// Several jobs for each consumer, and the sizes near those for which the tasks make whole waves over the GPU.
  Recipes other_group_sizes(const Recipe& base) {
    const int consumers = base.kernel.consumers;
    const auto jobs = ceil_div<int64_t>(count_rows(base).count, base.rows_per_job());
    const int64_t blocks = goal_.target.multiprocessors;
    Recipes recipes;
    const auto offer = [&](int64_t size) {
      if (size <= max_task_jobs) recipes.emplace_back(base).group_jobs = static_cast<int>(std::min(size, jobs));
    };
    for (const int64_t turns : {1, 2, 4}) {
      offer(turns * consumers);
      const int64_t tasks = ceil_div(jobs, turns * consumers) * pools(base);
      for (const int64_t waves : {tasks / blocks, ceil_div(tasks, blocks)}) {
        if (waves * blocks >= pools(base)) offer(ceil_div(jobs, waves * blocks / pools(base)));
      }
    }
    return recipes;
  }

  Recipes fewer_slots(const Recipe& base) {
    Recipes recipes;
    for (const int slots : {base.kernel.slots * 3 / 4, base.kernel.slots / 2}) {
      recipes.emplace_back(base).kernel.slots = slots;
      if (why_illegal(goal_.operation, recipes.back().kernel, goal_.problem, goal_.target)) recipes.pop_back();
    }
    return recipes;
  }

  /// Where device memory is the bound, attention's small slots run faster in a ring of half the length. The model does
  /// not see that.
  void shorten_rings() {
    const auto& [best, best_us] = ranked_.front();
    if (goal_.operation != Operation::attention || !is_bound_by_memory(goal_, launch_work(mask_, goal_, best), best_us))
      return;
    for (RankedRecipe& each : ranked_) {
      if (int& slots = each.recipe.kernel.slots; each.recipe.kernel.engine == Engine::warp && slots >= long_ring_slots)
        slots /= 2;
    }
  }

  /// Varies the best `each` recipes of every leading kernel.
  void vary(Recipes (Search::*variants)(const Recipe&), int each = 1) {
    const Breadth breadth = wide_ ? wide_search : narrow_search;
    std::vector<KernelConfig> kernels;
    size_t leaders = 0;
    Recipes recipes;
    for (const auto& [recipe, modelled_us] : ranked_) {
      if (modelled_us > breadth.margin * ranked_.front().modelled_us) break;
      const auto turn = std::ranges::count(kernels, recipe.kernel);
      if (turn == each || (turn == 0 && ++leaders > breadth.leaders)) continue;
      kernels.push_back(recipe.kernel);
      const Recipes some = (this->*variants)(recipe);
      if (blocks_left_) *blocks_left_ -= std::ssize(some) * count_rows(recipe).columns;
      if (blocks_left_.value_or(0) < 0) break;
      recipes.insert(recipes.end(), some.begin(), some.end());
    }
    try_all(recipes);
  }

  void try_all(const Recipes& recipes) {
    const size_t known = ranked_.size();
    for (const Recipe& recipe : recipes) {
      if (!std::ranges::contains(ranked_, recipe, &RankedRecipe::recipe)) ranked_.push_back({recipe, 0});
    }
    parallel_for(ranked_.size() - known, [&](size_t at) {
      auto& [recipe, modelled_us] = ranked_[known + at];
      modelled_us = estimate_us(mask_, goal_, recipe, samples_.at(recipe.pooled_heads), order_);
    });
    std::ranges::stable_sort(ranked_, {}, &RankedRecipe::modelled_us);
  }

  const Mask& mask_;
  const Goal& goal_;
  OrderKind order_;
  bool wide_;
  std::optional<int64_t> blocks_left_;          ///< Only refining has a bound.
  std::map<int, std::vector<Sample>> samples_;  ///< By pooled heads.
  std::vector<RankedRecipe> ranked_;
};

}  // namespace

std::vector<RankedRecipe> rank_recipes(const Mask& mask, const Goal& goal, OrderKind order, bool wide) {
  check_problem(goal.operation, goal.problem, mask.shape());
  return Search(mask, goal, order, wide).run();
}

std::vector<RankedRecipe> refine_recipes(const Mask& mask, const Goal& goal, std::vector<RankedRecipe> ranked) {
  return Search(mask, goal, OrderKind::greedy, false).refine(std::move(ranked));
}

}  // namespace ziggs
