#include "schedule/balance.hpp"

#include <algorithm>
#include <queue>
#include <ranges>
#include <tuple>
#include <utility>

#include "schedule/pools.hpp"
#include "schedule/simulate.hpp"
#include "support/math.hpp"
#include "support/parallel.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

/// The share of the L2 for the heads that are under way. Each half of it keeps its own copy of what its multiprocessors
/// read, two windows overlap, and the held rows and the results pass through, as does a sparse operand.
double window_l2_share(Operation operation) { return is_attention(operation) ? 0.2 : 0.125; }

/// Past this many tasks for each block, the end of a launch matters little.
constexpr int64_t many_tasks = 48;
/// Only the ends of blocks' lists are exchanged, so that a head's tasks stay close in time.
constexpr size_t exchanged_tasks = 6;
/// Beyond this many of the idlest blocks, a task keeps its place in time.
constexpr size_t free_partners = 8;
constexpr size_t exchanges_per_block = 8;
/// A queue costs a microsecond to clear, and may end a task's length later than the lists would.
constexpr double least_queued_us = 50;
constexpr double queued_task_share = 0.04;
/// A 16-bit sparse operand of whole pieces makes lists end so unevenly that a queue pays even if the model has it this
/// much slower.
constexpr double queue_margin = 1.12;
constexpr double bound_queue_margin = 1.25;  // Where device memory is the bound.

/// When the last task ends, if each goes to the first thread block that is free.
double queue_us(std::ranges::input_range auto&& task_us, size_t blocks) {
  std::priority_queue ends(std::greater<>{}, std::vector<double>(blocks));
  double last_us = 0;
  for (const double time_us : task_us) {
    const double end_us = ends.top() + time_us;
    ends.pop();
    ends.push(end_us);
    last_us = std::max(last_us, end_us);
  }
  return last_us;
}

struct Timed {
  int64_t cycles = 0;
  Assignment assignment;
};

struct Block {
  int64_t cycles = 0;
  std::vector<Timed> tasks;
};

struct LaunchTasks {
  std::span<const SheetWork> sheets;
  std::span<const uint32_t> sheet_of_pool;
  int pooled_heads;
  const MaskShape& shape;
  const Goal& goal;
  int slices;
};

void sort_longest_first(std::span<Timed> tasks) { std::ranges::stable_sort(tasks, std::greater{}, &Timed::cycles); }

/// The tasks of the key/value heads from `first` up to `end`, which count over the whole batch and every
/// slice.
std::vector<Timed> tasks_of_heads(const LaunchTasks& launch, int64_t first, int64_t end) {
  const Problem& problem = launch.goal.problem;
  const Pools pools(launch.shape, launch.pooled_heads);
  std::vector<Timed> tasks;
  for (int64_t sliced = first; sliced < end; ++sliced) {
    const auto slice = static_cast<uint32_t>(sliced % launch.slices);
    const int64_t first_head = sliced / launch.slices * problem.head_group();
    for (int64_t at = first_head; at < first_head + problem.head_group(); at += launch.pooled_heads) {
      const auto item = static_cast<uint32_t>(at / problem.heads);
      const auto head = static_cast<uint32_t>(at % problem.heads);
      const uint32_t sheet = launch.sheet_of_pool[pools.of(item, head)];
      uint32_t task = 0;
      for (const int64_t cycles : launch.sheets[sheet].task_cycles) {
        tasks.push_back({cycles, {sheet, task++, item, head, slice}});
      }
    }
  }
  return tasks;
}

/// Makes the move or swap of late tasks that brings the two blocks closest, if one brings them closer.
/// With `in_step`, only tasks that run at about the same time swap.
bool exchange(Block& longer, Block& shorter, bool in_step) {
  const auto late = [](const Block& block) {
    return block.tasks.size() - std::min(block.tasks.size(), exchanged_tasks);
  };
  const int64_t gap = longer.cycles - shorter.cycles;
  int64_t best_gap = gap;
  std::pair<size_t, size_t> best;
  for (size_t give = late(longer); give < longer.tasks.size(); ++give) {
    for (size_t take = late(shorter); take <= shorter.tasks.size(); ++take) {
      if (in_step && (take > give || take + 1 < give)) continue;
      const int64_t moved = longer.tasks[give].cycles - (take < shorter.tasks.size() ? shorter.tasks[take].cycles : 0);
      if (std::abs(gap - 2 * moved) < best_gap) {
        best_gap = std::abs(gap - 2 * moved);
        best = {give, take};
      }
    }
  }
  if (best_gap == gap) return false;
  const auto [give, take] = best;
  const bool is_move = take == shorter.tasks.size();
  if (is_move) shorter.tasks.emplace_back();
  const int64_t moved = longer.tasks[give].cycles - shorter.tasks[take].cycles;
  std::swap(longer.tasks[give], shorter.tasks[take]);
  if (is_move) longer.tasks.erase(longer.tasks.begin() + static_cast<ptrdiff_t>(give));
  longer.cycles -= moved;
  shorter.cycles += moved;
  return true;
}

void even_out(std::vector<Block>& blocks) {
  std::vector<Block*> ascending;
  ascending.reserve(blocks.size());
  for (Block& block : blocks) ascending.push_back(&block);
  const auto shorter = [](const Block* left, const Block* right) { return left->cycles < right->cycles; };
  std::ranges::stable_sort(ascending, shorter);
  for (size_t round = 0; round < exchanges_per_block * blocks.size(); ++round) {
    Block* longest = ascending.back();
    size_t tried = 0;
    const auto found = std::ranges::find_if(
        ascending, [&](Block* partner) { return exchange(*longest, *partner, ++tried > free_partners); });
    if (found == ascending.end()) break;
    Block* partner = *found;
    ascending.pop_back();
    ascending.erase(found);
    for (Block* block : {longest, partner})
      ascending.insert(std::ranges::upper_bound(ascending, block, shorter), block);
  }
}

/// Takes as many key/value heads at a time as the L2 holds, and gives their tasks, longest first, to the block that is
/// free first. A task that is too long for the time that its turn leaves goes before all others.
std::vector<Block> spread(const LaunchTasks& launch) {
  const Goal& goal = launch.goal;
  const auto head_bytes =
      static_cast<double>(operand_bytes(goal.operation, goal.problem).streamed * launch.shape.keys) / launch.slices;
  const auto window =
      static_cast<int64_t>(std::max(1.0, goal.target.l2_mb * 1e6 * window_l2_share(goal.operation) / (head_bytes + 1)));
  const int64_t heads = int64_t{goal.problem.batch} * goal.problem.kv_heads * launch.slices;
  std::vector<Timed> tasks;
  for (int64_t end = (heads - 1) % window + 1; end <= heads; end += window) {
    std::vector<Timed> some = tasks_of_heads(launch, std::max<int64_t>(0, end - window), end);
    sort_longest_first(some);
    tasks.insert(tasks.end(), some.begin(), some.end());
  }

  std::vector<Block> blocks(std::min<size_t>(goal.target.multiprocessors, tasks.size()));
  if (blocks.empty()) return blocks;
  std::vector<Timed> early;
  int64_t after = 0;
  for (auto task = tasks.rbegin(); task != tasks.rend(); ++task) {
    after += task->cycles;
    if (tasks.size() > blocks.size() && task - tasks.rbegin() >= std::ssize(blocks) &&
        task->cycles > after / std::ssize(blocks)) {
      early.push_back(std::exchange(*task, {.cycles = -1, .assignment = {}}));
    }
  }
  sort_longest_first(early);
  std::erase_if(tasks, [](const Timed& task) { return task.cycles < 0; });
  tasks.insert(tasks.begin(), early.begin(), early.end());

  using Turn = std::pair<int64_t, size_t>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> turns;
  for (size_t index = 0; index < blocks.size(); ++index) turns.emplace(-1, index);
  for (const Timed& task : tasks) {
    const size_t index = turns.top().second;
    turns.pop();
    blocks[index].tasks.push_back(task);
    turns.emplace(blocks[index].cycles += task.cycles, index);
  }
  even_out(blocks);
  return blocks;
}

}  // namespace

std::vector<BlockLoad> balance(const Program& program, const MaskShape& shape, const Problem& problem,
                               const Target& target) {
  const Goal goal{program.operation, problem, target};
  const Costs costs = model_costs(goal, program.recipe);
  std::vector<SheetWork> sheets(program.sheets.size());
  parallel_for(sheets.size(), [&](size_t sheet) {
    for (const Task& task : program.sheets[sheet].tasks) sheets[sheet].task_cycles.push_back(task_cycles(task, costs));
  });
  const int slices = value_slices(program.operation, program.recipe.kernel, problem);
  const auto microseconds = [&](int64_t cycles) { return static_cast<double>(cycles) / (target.clock_ghz * 1e3); };
  std::vector<BlockLoad> loads;
  for (const Block& block : spread({sheets, program.sheet_of_pool, program.recipe.pooled_heads, shape, goal, slices})) {
    BlockLoad& load = loads.emplace_back();
    for (const Timed& task : block.tasks) {
      load.assignments.push_back(task.assignment);
      load.task_us.push_back(microseconds(task.cycles));
    }
    load.modelled_us = microseconds(block.cycles);
  }
  return loads;
}

std::vector<Assignment> queue_tasks(std::span<const BlockLoad> blocks, const Goal& goal, const LaunchWork& work) {
  if (blocks.empty()) return {};
  const double busiest_us = std::ranges::max(blocks | std::views::transform(&BlockLoad::modelled_us));
  const double whole_us = launch_us(goal, work, busiest_us * goal.target.clock_ghz * 1e3, 0);
  if (whole_us < least_queued_us) return {};
  const bool bound = is_bound_by_memory(goal, work, whole_us);
  const bool ends_unevenly =
      !is_attention(goal.operation) && goal.problem.dtype != DataType::fp32 && goal.block % piece_tokens == 0;
  if (!ends_unevenly) {
    const auto times = blocks | std::views::transform(&BlockLoad::task_us) | std::views::join;
    if (!bound || std::ranges::max(times) > queued_task_share * whole_us) return {};
  }

  std::vector<std::pair<Assignment, double>> tasks;
  for (const BlockLoad& block : blocks) tasks.append_range(std::views::zip(block.assignments, block.task_us));
  std::ranges::sort(tasks, {}, [group = goal.problem.head_group()](const auto& task) {
    const Assignment& each = task.first;
    return std::tuple(each.item, each.first_head / group, each.slice, each.task, each.first_head);
  });
  const double margin = bound ? bound_queue_margin : queue_margin;
  if (ends_unevenly && queue_us(tasks | std::views::values, blocks.size()) > margin * busiest_us) return {};
  return tasks | std::views::keys | std::ranges::to<std::vector>();
}

double modelled_us(std::span<const SheetWork> sheets, std::span<const uint32_t> sheet_of_pool, int pooled_heads,
                   const LaunchWork& work, const Goal& goal) {
  const double repeats = static_cast<double>(goal.problem.batch) * goal.problem.heads / pooled_heads /
                         static_cast<double>(sheet_of_pool.size());
  double tasks = 0;
  double cycles = 0;
  double partial_tokens = 0;
  int64_t longest = 0;
  std::vector<double> uses(sheets.size());
  for (const uint32_t sheet : sheet_of_pool) uses[sheet] += repeats;
  for (size_t sheet = 0; sheet < sheets.size(); ++sheet) {
    partial_tokens += uses[sheet] * static_cast<double>(sheets[sheet].partial_tokens);
    for (const int64_t task : sheets[sheet].task_cycles) {
      tasks += uses[sheet] * work.slices;
      cycles += uses[sheet] * work.slices * static_cast<double>(task);
      longest = std::max(longest, task);
    }
  }
  const double blocks = goal.target.multiprocessors;
  if (tasks > many_tasks * blocks) {
    const double even = cycles / blocks + cycles / tasks / 2;
    return launch_us(goal, work, std::max(even, static_cast<double>(longest)), partial_tokens);
  }
  for (const Block& block : spread({sheets, sheet_of_pool, pooled_heads, work.shape, goal, work.slices})) {
    longest = std::max(longest, block.cycles);
  }
  return launch_us(goal, work, static_cast<double>(longest), partial_tokens);
}

}  // namespace ziggs
