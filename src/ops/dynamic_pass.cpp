#include "ops/dynamic_pass.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "schedule/pools.hpp"
#include "support/math.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

Grid warps_grid(uint64_t warps, bool dependent = false) {
  return {ceil_div<int64_t>(static_cast<int64_t>(warps), plan_warps), 32 * plan_warps, 0, dependent};
}

/// Fewer jobs than consumers can fill the last wave over the GPU. A task's loads cost about half of what its steps do.
u32 jobs_per_task(int64_t sheet_jobs, int64_t sheets, int consumers, const Target& target) {
  const auto cost = [&](int jobs) {
    return ceil_div<int64_t>(ceil_div<int64_t>(sheet_jobs, jobs) * sheets, target.multiprocessors) *
           (jobs + consumers / 2);
  };
  int best = consumers;
  for (int jobs = consumers - 1; jobs > 0; --jobs) best = cost(jobs) < cost(best) ? jobs : best;
  return best;
}

/// More warps write a task sooner, but repeat some of the work. So it gets as many as let all the tasks start at once.
int task_warps(int64_t tasks, const Target& target) {
  const int64_t share = 4 * most_task_warps * target.multiprocessors / tasks;
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(share, 1, most_task_warps)));
}

/// Its rows and columns cross no block.
Recipe recipe_for(const KernelConfig& kernel, int block) {
  return {.kernel = kernel, .unit = std::gcd(block, largest_unit)};
}

int stacked_heads(const KernelConfig& kernel, int block) {
  return kernel.rows / recipe_for(kernel, block).row_tokens();
}

/// Heads that share their mask share every load.
int pooled_heads(const Problem& problem, bool shared) {
  return shared && problem.head_group() <= max_pooled_heads ? problem.head_group() : 1;
}

bool can_plan(const Goal& goal, const KernelConfig& kernel, int block, bool shared) {
  if (why_illegal(goal.operation, kernel, goal.problem, goal.target)) return false;
  const KernelShape shape = kernel_shape(goal.operation, kernel, goal.problem);
  return pooled_heads(goal.problem, shared) % stacked_heads(kernel, block) == 0 && block % kernel.keys == 0 &&
         shape.mask_words() == 1 && PageBudget{shape}.suffices();
}

KernelConfig checked(const Goal& goal, const KernelConfig& kernel, int block, bool shared) {
  if (can_plan(goal, kernel, block, shared)) return kernel;
  refuse("the kernel '", describe(kernel), "' cannot run this problem on the ", goal.target.name, " with a block of ",
         block, ".");
}

/// A part has a quarter of a thread block's share of the launch. Halves leave it up to 12% slower, and eighths gain
/// little.
Splitting splitting_for(const PlanParameters& plan, const KernelShape& shape, const Target& target,
                        WorkspaceCarver& workspace) {
  if (!shape.splits_on_device() || plan.task_pages < least_split_pages()) return {};
  const u32 blocks = target.multiprocessors;
  const u32 parts = std::min<uint64_t>(4 * blocks, uint64_t{plan.task_nodes()} * plan.task_pages / least_part_pages);
  const size_t partials = size_t{parts} * plan.jobs * shape.strips();
  return {workspace.take<SplitCounts>(1), workspace.take<Merge>(partials / 2),
          workspace.take<float>(partials * partial_floats(shape)), parts, blocks};
}

MaskSource source_of(const DynamicMask& mask, int block, const Operands& operands, WorkspaceCarver& workspace) {
  MaskSource source{.items = static_cast<u32>(mask.shape[0]),
                    .heads = static_cast<u32>(mask.shape[1]),
                    .width = static_cast<u32>(mask.shape[3]),
                    .block = static_cast<u32>(block),
                    .queries = static_cast<u32>(operands.held.shape[2]),
                    .keys = static_cast<u32>(operands.keys.shape[2]),
                    .query_offset = mask.causal ? static_cast<int>(operands.options.query_offset) : 0,
                    .causal = mask.causal};
  if (mask.form == MaskForm::blocks) {
    source.cells = static_cast<bool*>(const_cast<void*>(mask.data));
  } else if (mask.form == MaskForm::indices) {
    source.indices = static_cast<const int*>(mask.data);
    source.cells = workspace.take<bool>(source.lists() * source.cell_columns());
    source.faults = workspace.take<bool>(source.lists());
  } else {
    source.offsets = static_cast<const int*>(mask.data);
    source.faults = workspace.take<bool>(source.items);
  }
  return source;
}

}  // namespace

std::vector<KernelConfig> dynamic_kernels(const Goal& goal, int block, bool shared) {
  std::vector<KernelConfig> kernels = default_configs(
      goal.operation, goal.problem, goal.target,
      [&](const KernelConfig& kernel) { return can_plan(goal, kernel, block, shared); }, std::gcd(block, largest_unit));
  std::ranges::stable_sort(kernels, std::greater(), [](const KernelConfig& kernel) {
    return std::pair(kernel.width, kernel.rows * kernel.keys);
  });
  return kernels;
}

PlanParameters plan_parameters(const Goal& goal, const KernelConfig& kernel, const DynamicMask& mask, int block,
                               const Operands& operands, WorkspaceCarver& workspace) {
  const Problem& problem = goal.problem;
  const KernelShape shape = kernel_shape(goal.operation, kernel, problem);
  const bool holds_keys = streams_queries(goal.operation);
  PlanParameters plan{.mask = source_of(mask, block, operands, workspace)};
  const MaskSource& source = plan.mask;
  plan.batch = problem.batch;
  plan.query_heads = problem.heads * problem.streamed_heads;
  plan.group = plan.query_heads / problem.kv_heads;
  plan.pooled_heads = pooled_heads(problem, mask.is_shared(problem));
  plan.pools = problem.heads / plan.pooled_heads;
  plan.slices = value_slices(goal.operation, kernel, problem);
  const int row_tokens = recipe_for(kernel, block).row_tokens();
  plan.rows = ceil_div<u32>(holds_keys ? source.keys : source.queries, row_tokens);
  plan.row_strips = row_tokens / piece_tokens;
  plan.row_jobs = plan.pooled_heads / stacked_heads(kernel, block);
  const int64_t sheet_jobs = int64_t{plan.rows} * plan.row_jobs;
  const int64_t repeats = int64_t{plan.batch} * plan.pools * plan.slices;
  plan.jobs = jobs_per_task(sheet_jobs, repeats, shape.consumers, goal.target);
  plan.tasks = ceil_div<int64_t>(sheet_jobs, plan.jobs);

  uint64_t loads = ceil_div<uint64_t>(holds_keys ? source.queries : source.keys, shape.keys) * problem.streamed_heads;
  if (source.indices != nullptr && !holds_keys)
    loads = std::min(loads, uint64_t{plan.jobs} * source.width * (block / shape.keys));
  plan.task_pages = PageBudget{shape}.most_pages(loads, static_cast<int>(plan.jobs));
  const uint64_t reaches = uint64_t{plan.reach_items()} * plan.rows;
  if (reaches * plan.row_masks(shape) > Entry::max_token_masks || repeats * plan.tasks > INT32_MAX ||
      problem.streamed_heads > max_streamed_heads) {
    refuse("the problem is too large for a dynamic mask. Split its batch or its heads, or compile a schedule.");
  }
  plan.reaches = workspace.take<RowReach>(reaches);
  plan.token_masks = workspace.take<u32>(reaches * plan.row_masks(shape) * token_mask_words(shape));
  plan.splitting = splitting_for(plan, shape, goal.target, workspace);
  if (plan.splits(shape)) ++plan.task_pages;
  plan.work = workspace.take<Work>(plan.queued_nodes() + 2 * plan.splitting.most_parts);
  plan.queue = workspace.take<u32>(1);
  plan.pages = workspace.take<char>(uint64_t{source.items} * plan.item_sheets() * plan.tasks * plan.task_pages *
                                    shape.page_bytes());
  return plan;
}

DynamicPass::DynamicPass(const Device& device, const Goal& goal, int block, bool shared,
                         std::optional<KernelConfig> kernel)
    : device_(device),
      goal_(goal),
      block_(block),
      kernel_(kernel ? checked(goal, *kernel, block, shared) : dynamic_kernels(goal, block, shared).front()),
      variant_{"plan.cu", device.target.arch, goal.target.is_hopper(), goal.problem.dtype,
               kernel_shape(goal.operation, kernel_, goal.problem)},
      read_mask_(device, variant_, "read_mask"),
      write_tasks_(device, variant_, "write_tasks"),
      split_tasks_(device, variant_, "split_tasks"),
      poison_rows_(device, variant_, "poison_rows"),
      program_(device, goal, recipe_for(kernel_, block), variant_.shape) {}

size_t DynamicPass::workspace_bytes(const DynamicMask& mask, const Operands& operands) const {
  WorkspaceCarver carver(nullptr);
  plan_parameters(goal_, kernel_, mask, block_, operands, carver);
  return carver.bytes() + program_.workspace_bytes(operands);
}

void DynamicPass::run(const DynamicMask& mask, const Operands& operands, Workspace workspace, Stream stream) const {
  WorkspaceCarver carver(workspace.data);
  const PlanParameters plan = plan_parameters(goal_, kernel_, mask, block_, operands, carver);
  const MaskSource& source = plan.mask;
  const DeviceScope scope(device_);
  const uint64_t lists = source.indices != nullptr ? source.lists() : source.items;
  read_mask_.launch(warps_grid(uint64_t{plan.reach_items()} * plan.rows + lists), stream, plan);
  const int64_t written = int64_t{source.items} * plan.item_sheets() * plan.tasks;
  write_tasks_.launch({written, 32 * task_warps(written, goal_.target), 0, variant_.hopper}, stream, plan);

  const u32 nodes = plan.queued_nodes();
  Tasks tasks{plan.work,
              plan.token_masks,
              static_cast<int>(std::min<u32>(nodes, goal_.target.multiprocessors)),
              {plan.queue, nodes}};
  if (plan.splits(variant_.shape)) {
    split_tasks_.launch(warps_grid(ceil_div<u32>(plan.task_nodes(), 32), variant_.hopper), stream, plan);
    tasks.merges = plan.splitting.merges;
    tasks.merge_count = &plan.splitting.counts->merges;
    tasks.partials = plan.splitting.partials;
  }
  program_.run(operands, tasks, {static_cast<char*>(workspace.data) + carver.bytes(), workspace.bytes - carver.bytes()},
               stream);

  if (goal_.operation != Operation::attention || source.faults == nullptr) return;
  PoisonParameters poison{.mask = source, .out = operands.out.data};
  std::ranges::copy(operands.out.shape, poison.shape);
  std::ranges::copy(operands.out.strides, poison.strides);
  poison_rows_.launch(warps_grid(uint64_t{plan.batch} * plan.query_heads * source.cell_rows(), variant_.hopper), stream,
                      poison);
}

}  // namespace ziggs
