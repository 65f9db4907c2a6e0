#include "schedule/launch.hpp"

#include <functional>

#include "schedule/balance.hpp"
#include "schedule/pools.hpp"
#include "support/text.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

/// Keeps every count, and the merge's grid, within 31 bits. Either would be far past any GPU's memory.
constexpr size_t max_partials = size_t{1} << 27;
constexpr size_t max_work = size_t{1} << 31;

using WorkOf = std::function<Work(const Assignment&)>;

std::vector<Work> listed_work(std::span<const BlockLoad> blocks, const WorkOf& work_of) {
  std::vector<Work> work(blocks.size());
  for (size_t block = 0; block < blocks.size(); ++block) {
    size_t node = block;
    for (const Assignment& assignment : blocks[block].assignments) {
      if (&assignment != blocks[block].assignments.data()) {
        node = work[node].stretch.next = work.size();
        work.emplace_back();
      }
      work[node] = work_of(assignment);
    }
  }
  return work;
}

/// The nodes are also linked as lists, which the CPU follows.
std::vector<Work> queued_work(std::span<const Assignment> queue, size_t blocks, const WorkOf& work_of) {
  std::vector<Work> work(queue.size());
  for (size_t node = 0; node < work.size(); ++node) {
    work[node] = work_of(queue[node]);
    if (node + blocks < work.size()) work[node].stretch.next = node + blocks;
  }
  return work;
}

}  // namespace

Launch build_launch(const Records& records, const Program& program, const Workload& workload) {
  const auto& [operation, problem, target, sparse_block] = workload.goal;
  const MaskShape& shape = workload.mask.shape();
  const uint32_t pooled_heads = program.recipe.pooled_heads;
  const uint32_t width = program.recipe.kernel.width;
  const uint32_t slices = value_slices(operation, program.recipe.kernel, problem);
  const Pools pools(shape, program.recipe.pooled_heads);

  Launch launch;
  std::vector<uint32_t> first_partials;  // By item, pool and slice.
  size_t tasks = 0;
  for (uint32_t item = 0; item < static_cast<uint32_t>(problem.batch); ++item) {
    for (uint32_t head = 0; head < static_cast<uint32_t>(problem.heads); head += pooled_heads) {
      const SheetRecords& sheet = records.sheets[program.sheet_of_pool[pools.of(item, head)]];
      for (uint32_t slice = 0; slice < slices; ++slice) {
        first_partials.push_back(launch.partials);
        for (const Merge& merge : sheet.merges) {
          launch.merges.push_back({item, head + merge.head, merge.strip, launch.partials + merge.first_partial,
                                   merge.partials, slice * width, merge.first_source});
        }
        launch.partials += sheet.partials;
        tasks += sheet.tasks.size();
        if (launch.partials > max_partials || tasks > max_work) refuse("the problem is too large for one launch.");
      }
    }
  }

  const auto work_of = [&](const Assignment& assignment) {
    const auto [sheet, task, item, head, slice] = assignment;
    const PageRange pages = records.sheets[sheet].tasks[task];
    const size_t pool = (size_t{item} * problem.heads + head) / pooled_heads;
    const Origin origin{
        .item = item,
        .first_head = head,
        .streamed_head = head / problem.head_group() * problem.streamed_heads,
        .first_partial = first_partials[pool * slices + slice],
        .first_element = slice * width,
        .first_block = workload.blocks ? static_cast<u64>(workload.blocks->first_block(item, head)) : 0};
    return Work{origin, {pages.first, pages.count, 0}};
  };
  const std::vector<BlockLoad> blocks = balance(program, shape, problem, target);
  const std::vector<Assignment> queue =
      queue_tasks(blocks, workload.goal, launch_work(workload.mask, workload.goal, program.recipe));
  launch.blocks = static_cast<int>(blocks.size());
  launch.queued = !queue.empty();
  launch.work = launch.queued ? queued_work(queue, blocks.size(), work_of) : listed_work(blocks, work_of);
  return launch;
}

}  // namespace ziggs
