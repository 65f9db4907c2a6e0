// Plans attention's tasks from a mask in device memory, for the kernel whose shape this file is compiled with.
// plan/parameters.h says what the tasks are like.
#include "config.h"
#include "kernels/plan/split.cuh"
#include "kernels/plan/tasks.cuh"
#include "kernels/ptx/math.cuh"

namespace ziggs {

__forceinline__ u64 own_warp() { return u64{blockIdx.x} * plan_warps + threadIdx.x / 32; }

__forceinline__ void fill_cells(const MaskSource& mask, u64 list) {
  const int columns = mask.cell_columns();
  bool* cells = mask.cells + list * columns;
  for (int column = ptx::lane(); column < columns; column += 32) cells[column] = false;
  __syncwarp();
  bool fault = false;
  for (u32 at = ptx::lane(); at < mask.width; at += 32) {
    const int column = mask.indices[list * mask.width + at];
    if (column >= 0 && column < columns) cells[column] = true;
    fault |= column < -1 || column >= columns;
  }
  mask.faults[list] = __any_sync(ptx::all_lanes, fault);
}

__forceinline__ void check_offsets(const MaskSource& mask, u64 item) {
  const int* offsets = mask.offsets + item * mask.width;
  bool fault = false;
  for (u32 at = ptx::lane(); at < mask.width; at += 32) {
    fault |= offsets[at] < (at == 0 ? 0 : offsets[at - 1]) || offsets[at] > static_cast<int>(mask.keys);
  }
  mask.faults[item] = __any_sync(ptx::all_lanes, fault);
}

/// The first warps each take a row of jobs, and the others a list of the mask.
extern "C" __global__ void __launch_bounds__(32 * plan_warps, 1)
    read_mask(const __grid_constant__ PlanParameters plan) {
  const MaskSource& mask = plan.mask;
  const u64 warp = own_warp();
  const u32 rows = plan.reach_items() * plan.rows;
  ptx::start_dependent_launch();
  if (warp == 0) *plan.queue = plan.splitting.most_parts;
  if (plan.splits(shape) && blockIdx.x == 0) {
    *plan.splitting.counts = {};
    for (u32 node = threadIdx.x; node < plan.splitting.blocks; node += blockDim.x) plan.work[node].stretch = {};
  }
  if (warp < rows) {
    write_reach(plan, static_cast<u32>(warp) / plan.rows, static_cast<u32>(warp) % plan.rows);
  } else if (mask.indices != nullptr && warp - rows < mask.lists()) {
    fill_cells(mask, warp - rows);
  } else if (mask.offsets != nullptr && warp - rows < mask.items) {
    check_offsets(mask, warp - rows);
  }
}

/// A thread block writes a task's pages, and a node of the work for each item, pool and slice that its sheet serves.
extern "C" __global__ void __launch_bounds__(32 * most_task_warps, 4)
    write_tasks(const __grid_constant__ PlanParameters plan) {
  __shared__ TaskScratch scratch;
  const u32 task = blockIdx.x % plan.tasks;
  const u32 first_pool = blockIdx.x / plan.tasks % plan.item_sheets();
  const u32 first_item = blockIdx.x / plan.tasks / plan.item_sheets();
  ptx::follow_prior_launch();
  char* pages = plan.pages + u64{blockIdx.x} * plan.task_pages * shape.page_bytes();
  const u32 count = TaskWriter(plan, scratch, first_item, first_pool, task, pages).write();

  // The longest tasks go first.
  const u32 turn = plan.mask.causal && !holds_keys ? plan.tasks - 1 - task : task;
  const u32 pools = plan.pools / plan.item_sheets();
  const u32 repeats = plan.batch / plan.mask.items * pools * plan.slices;
  if (plan.splits(shape) && threadIdx.x == 0) atomicAdd(&plan.splitting.counts->pages, u64{count} * repeats);
  for (u32 repeat = threadIdx.x; repeat < repeats; repeat += blockDim.x) {
    const u32 slice = repeat % plan.slices;
    const u32 pool = first_pool + repeat / plan.slices % pools;
    const u32 item = first_item + repeat / plan.slices / pools;
    const u32 head = pool * plan.pooled_heads;
    const Origin origin{item, head, holds_keys ? head * plan.group : head / plan.group, 0, slice * shape.width, 0};
    plan.task_work()[((item * plan.pools + pool) * plan.slices + slice) * plan.tasks + turn] = {
        origin, {reinterpret_cast<u64>(pages), count, 0}};
  }
}

/// A thread takes a node of the work.
extern "C" __global__ void __launch_bounds__(32 * plan_warps) split_tasks(const __grid_constant__ PlanParameters plan) {
  const u32 node = blockIdx.x * blockDim.x + threadIdx.x;
  ptx::follow_prior_launch();
  if (plan.splits(shape) && node < plan.task_nodes()) split_task(plan, node);
}

/// A warp takes one cell row of one head.
extern "C" __global__ void __launch_bounds__(32 * plan_warps)
    poison_rows(const __grid_constant__ PoisonParameters poison) {
  const MaskSource& mask = poison.mask;
  const u32 row = own_warp() % mask.cell_rows();
  const u64 plane = own_warp() / mask.cell_rows();
  const u32 head = plane % poison.shape[1];
  const u32 item = plane / poison.shape[1];
  ptx::wait_for_prior_launch();
  if (item >= poison.shape[0]) return;
  if (!mask.faults[mask.offsets != nullptr ? item % mask.items : mask.first_list(item, head, poison.shape[1]) + row])
    return;
  auto* out = static_cast<ptx::Element*>(poison.out) + item * poison.strides[0] + head * poison.strides[1];
  for (u32 token = row * mask.block; token < min((row + 1) * mask.block, mask.queries); ++token) {
    for (u32 element = ptx::lane(); element < poison.shape[3]; element += 32) {
      ptx::narrow(out[token * poison.strides[2] + element * poison.strides[3]], __int_as_float(0x7fffffff));
    }
  }
}

}  // namespace ziggs
