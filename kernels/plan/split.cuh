// Splits the tasks of the keys' pass that would hold up the launch, such as that of a sink block. Each part is a chain
// of three nodes: the task's holds, a share of its pages, and its stores. The work holds, in this order:
//   - an empty node for each thread block to start at;
//   - room for the parts' first nodes, which fills from its end as the queue's counter is turned back;
//   - the tasks, of which those that were split are left empty;
//   - past the queue, each part's other two nodes.
// The order that threads come in decides only where things lie, so it changes no bit of the gradients.
#pragma once

#include "kernels/plan/reach.cuh"

namespace ziggs {

/// Where a page with no load has its destinations.
constexpr u32 lone_destinations = (loads_offset(shape) + 7) / 8 * 8;

/// 1 for a task that stays whole. The others' add up to at most `most_parts`.
__forceinline__ u32 parts_of(const Splitting& splitting, u32 pages) {
  const u64 fair = (splitting.counts->pages + splitting.most_parts - 1) / splitting.most_parts;
  const u64 each = max(fair, u64{least_part_pages});
  return pages < least_split_pages(each) ? 1 : pages / each;
}

__forceinline__ void split_task(const PlanParameters& plan, u32 node) {
  const Splitting& splitting = plan.splitting;
  Work whole = plan.task_work()[node];
  const u32 parts = parts_of(splitting, whole.stretch.pages);
  if (parts == 1) return;
  plan.task_work()[node].stretch.pages = 0;

  const u32 task_strips = plan.jobs * shape.strips();
  const u32 first_strip = node % plan.tasks * task_strips;
  const u32 strips = min(task_strips, plan.rows * shape.strips() - first_strip);
  const u32 first_part = atomicSub(plan.queue, parts) - parts;
  Merge* merges = splitting.merges + atomicAdd(&splitting.counts->merges, strips);
  const auto page = [&](u32 number) { return whole.stretch.first_page + u64{number} * shape.page_bytes(); };
  const u32 steps = whole.stretch.pages - 1;
  Origin& origin = whole.origin;
  origin.first_partial = first_part * task_strips;
  // Every node that has these pages writes the same to them.
  auto* destinations = reinterpret_cast<Destination*>(page(steps) + lone_destinations);
  for (u32 strip = 0; strip < strips; ++strip) {
    destinations[strip].partial = strip * parts;
    merges[strip] = {origin.item, origin.first_head,   first_strip + strip, origin.first_partial + strip * parts,
                     parts,       origin.first_element};
  }
  const auto first_of = [&](u32 part) { return part * (steps / parts) + min(part, steps % parts); };
  for (u32 part = 0; part < parts; ++part, ++origin.first_partial) {
    const u32 chained = plan.queued_nodes() + 2 * (first_part + part);
    plan.work[splitting.blocks + first_part + part] = {origin, {page(steps + 1), part > 0, chained}};
    plan.work[chained] = {origin, {page(first_of(part)), first_of(part + 1) - first_of(part), chained + 1}};
    plan.work[chained + 1] = {origin, {page(steps), 1, 0}};
  }
}

}  // namespace ziggs
