// The reader: one warp that copies the pages of the thread block's tasks into shared memory, ahead of everyone else.
#pragma once

#include "kernels/pipeline/ring.cuh"

namespace ziggs {

/// Starts to copy a page and its origin.
__forceinline__ void copy_page(PageNumber page, const Origin* origin, const char* records) {
  const u32 lane_bytes = ptx::lane() * 16;
#pragma unroll
  for (int offset = 0; offset < shape.page_bytes(); offset += 32 * 16) {
    ptx::copy_async(page.records() + offset + lane_bytes, records + offset + lane_bytes);
  }
  if (lane_bytes < sizeof(Origin)) {
    ptx::copy_async(page.origin() + lane_bytes, reinterpret_cast<const char*>(origin) + lane_bytes);
  }
  ptx::barrier_track_copies(page.ready());
}

/// 0 if none is left.
__forceinline__ u32 next_in(const WorkQueue& queue) {
  const u32 node = gridDim.x + ptx::take_ticket(queue.counter, queue.nodes - 1);
  return node < queue.nodes ? node : 0;
}

/// The thread block's list starts at its own node, whose `stretch` the caller has read early, unless the launch
/// before writes it. No other warp touches global memory until a page has come, so only this one waits for that launch.
__forceinline__ void run_reader(const Feed& feed, Stretch stretch) {
  ptx::wait_for_prior_launch();
  if (feed.queue.counter != nullptr) stretch = feed.work[blockIdx.x].stretch;
  PageNumber page;
  for (u32 node = blockIdx.x;; stretch = feed.work[node].stretch) {
#pragma unroll 1
    for (; stretch.pages > 0; --stretch.pages, stretch.first_page += shape.page_bytes(), ++page.value) {
      ptx::barrier_wait(page.free(), page.parity() ^ 1);
      copy_page(page, &feed.work[node].origin, reinterpret_cast<const char*>(stretch.first_page));
      ptx::barrier_arrive(page.ready());
    }
    node = stretch.next >= feed.queue.nodes ? stretch.next : next_in(feed.queue);
    if (node == 0) break;
  }
  ptx::barrier_wait(page.free(), page.parity() ^ 1);
  ptx::store_shared_32(page.origin(), no_item);
  ptx::barrier_arrive(page.ready());
  ptx::wait_for_copies();
}

}  // namespace ziggs
