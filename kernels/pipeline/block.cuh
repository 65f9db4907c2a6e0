// The roles of a persistent thread block. The consumers' warps come first, then the loaders, then the reader.
#pragma once

#include "kernels/pipeline/loader.cuh"
#include "kernels/pipeline/reader.cuh"

namespace ziggs {

/// An entry, with the addresses that its load has in this thread block.
struct Use {
  Entry entry;
  u32 slot;
  u32 slot_free;
  u32 landed;
  u32 parity;
  u32 side;

  /// Of a strip of the slot, if the shape `has_places`.
  __forceinline__ Place place(u32 strip) const {
    return {ptx::load_shared_32(side + shape.places_offset() + strip * sizeof(Place))};
  }
  __forceinline__ void wait() const {
    ptx::barrier_wait(landed, parity);
    // `wgmma` reads through the async proxy. Loaders that gather do not wait for their copies, so they cannot fence
    // them.
    if constexpr (shape.gathers && shape.cores == Cores::tile) ptx::fence_async_proxy();
  }
  __forceinline__ void release() const { ptx::barrier_arrive(slot_free); }
};

/// A consumer warp's stream of entries, across pages and tasks.
class EntryStream {
 public:
  __forceinline__ explicit EntryStream(u32 consumer) : consumer_(consumer) {
    cursor_.open();
    begin_page();
  }

  /// The next entry of the page, or the last one `again`. This never waits, so it can run while the tensor cores do.
  __forceinline__ Use fetch(bool again = false) {
    if (again) address_ -= sizeof(Entry);
    const uint2 words = ptx::load_shared_64(address_);
    address_ += sizeof(Entry);
    // A reduction's result is in a uniform register, so the descriptors that follow from it need no moving there.
    constexpr bool reduces = shape.step == StepKind::attention && shape.cores == Cores::tile;
    const Entry entry{reduces ? __reduce_or_sync(ptx::all_lanes, words.x) : words.x, words.y};
    const LoadNumber load = cursor_.first_load + entry.load();
    return {entry,
            ptx::here(load.slot()),
            ptx::here(load.slot_free()),
            ptx::here(load.landed()),
            ptx::here(load.landed_parity()),
            load.side()};
  }

  /// Follows turns to the next real entry. A turn comes back only at the end of the run.
  __forceinline__ Use settle(Use use) {
    while (__builtin_expect(use.entry.kind() == EntryKind::turn, false)) {
      cursor_.turn();
      if (cursor_.at_end()) break;
      begin_page();
      use = fetch();
    }
    return use;
  }

  __forceinline__ Use next() { return settle(fetch()); }

  __forceinline__ bool at_end() const { return cursor_.at_end(); }
  __forceinline__ Origin origin() const { return cursor_.origin(); }
  /// The address of the list that an entry of this page points to.
  __forceinline__ u32 list(Entry entry) const { return cursor_.page.records() + entry.payload; }
  __forceinline__ Destination destination(Entry store, u32 strip) const {
    const uint2 words = ptx::load_shared_64(list(store) + strip * sizeof(Destination));
    return {{words.x}, words.y};
  }

 private:
  __forceinline__ void begin_page() {
    const u32 page = cursor_.page.records();
    address_ = page + ptx::load_shared_16(page + entry_offsets_offset + 2 * consumer_);
  }

  u32 consumer_;
  PageCursor cursor_;
  u32 address_;
};

/// A consumer warp's number in the thread block, and the first of the strips of each job that it takes.
struct Seat {
  u32 warp;
  u32 first_strip;

  /// Where the warp's first strip lies in a held load.
  __forceinline__ u32 address_in(const Use& hold) const {
    return hold.slot + hold.entry.payload * shape.held_bytes() + first_strip * strip_bytes;
  }
  __forceinline__ u32 strip_in(const Use& hold) const { return hold.entry.payload * shape.strips() + first_strip; }
};

/// A `Job` is one warp's share of a job. Its `step` returns the entry that follows, and its `Shared` is what the warp
/// keeps from job to job.
template <class Job>
__forceinline__ void run_consumer(const ProgramParameters& parameters, u32 warp) {
  typename Job::Shared shared{{warp, warp % shape.warps * shape.warp_strips()}};
  EntryStream entries(warp / shape.warps);
  if (shape.splits_on_device() && entries.at_end()) return;  // The other thread blocks took every task.
#pragma unroll 1
  for (Use use = entries.next(); use.entry.kind() == EntryKind::hold; use = entries.next()) {
    Job job(parameters, shared, entries, use);
    use = entries.next();
#pragma unroll 1
    for (bool first = true; use.entry.kind() == EntryKind::step; use = entries.settle(use)) {
      // A loop of their own saves attention's short steps a branch.
#pragma unroll 1
      do {
        use = job.step(use, entries, first);
        first = false;
      } while (shape.step == StepKind::attention && use.entry.kind() == EntryKind::step);
    }
    job.store(use.entry, entries);
  }
}

template <class Job>
__forceinline__ void run_block(const ProgramParameters& parameters) {
  const Feed& feed = parameters.feed;
  const u32 warp = ptx::uniform(threadIdx.x / 32);
  const Stretch first_stretch = feed.queue.counter == nullptr ? feed.work[blockIdx.x].stretch : Stretch{};
  if constexpr (hopper) {
    if (feed.use_tensor_maps && warp == shape.consumer_warps()) {
      if constexpr (shape.head_dim > 0) ptx::prefetch_tensor_map(feed.held.map);
      if constexpr (shape.backward()) ptx::prefetch_tensor_map(feed.held_values.map);
      if constexpr (shape.head_dim > 0) ptx::prefetch_tensor_map(feed.keys.map);
      if constexpr (shape.value_dim > 0) ptx::prefetch_tensor_map(feed.values.map);
    }
  }
  init_barriers(warp);
  ptx::start_dependent_launch();

  constexpr bool moves_registers = shape.consumer_registers(hopper) > shape.launch_registers();
  if (warp >= shape.consumer_warps()) {
    if constexpr (moves_registers) ptx::give_up_registers<shape.producer_registers()>();
    const u32 producer = warp - shape.consumer_warps();
    if (producer < loader_warps) {
      run_loader(feed, producer);
    } else {
      run_reader(feed, first_stretch);
    }
  } else {
    if constexpr (moves_registers) ptx::take_registers<shape.consumer_registers(hopper)>();
    run_consumer<Job>(parameters, warp);
  }
}

}  // namespace ziggs
