// A thread block writes the pages of one task, as kernels/records.h lays them out. Columns come in ascending order.
// The warps list the loads together. Each then works out where every page ends, and writes only its share of them.
#pragma once

#include "kernels/plan/reach.cuh"

namespace ziggs {

struct TaskScratch {
  static constexpr u32 capacity = 2 * 32 * most_task_warps;

  RowReach reaches[shape.consumers];
  u32 rows[shape.consumers];
  u64 cells[shape.consumers];  // Where each job's cells start in a plane.
  u32 found[most_task_warps];  // The loads among each warp's latest columns.
  // A ring of the loads that no page has taken yet.
  Place places[capacity];
  u32 users[capacity];
};

class TaskWriter {
 public:
  /// `item` and `pool` are the first that the sheet serves.
  __forceinline__ TaskWriter(const PlanParameters& plan, TaskScratch& scratch, u32 item, u32 pool, u32 task,
                             char* pages)
      : plan_(plan),
        scratch_(scratch),
        item_(item),
        pool_(pool),
        first_job_(task * plan.jobs),
        jobs_(min(plan.jobs, plan.rows * plan.row_jobs - first_job_)),
        first_reach_(item % plan.reach_items() * plan.rows),
        pages_(pages) {}

  /// Returns the number of pages.
  __forceinline__ u32 write() {
    const MaskSource& mask = plan_.mask;
    const u32 row = min((first_job_ + lane_) / plan_.row_jobs, plan_.rows - 1);
    const RowReach reach = lane_ < jobs_ ? plan_.reaches[first_reach_ + row] : RowReach{};
    if (threadIdx.x < shape.consumers) {
      scratch_.reaches[lane_] = reach;
      scratch_.rows[lane_] = row;
      scratch_.cells[lane_] = u64{first_token(plan_, row) / mask.block} * (holds_keys ? 1 : mask.cell_columns());
    }
    __syncthreads();
    const u32 first = __reduce_min_sync(ptx::all_lanes, reach.end > 0 ? reach.first : ~0U);
    const u32 end = __reduce_max_sync(ptx::all_lanes, reach.end);
    for (u32 head = 0; head < (holds_keys ? plan_.group : 1); ++head) {
      for (u32 column = first; column < end; column += blockDim.x) {
        add_columns(head, column + threadIdx.x);
        while (waiting_ > 32) take_page(false);
      }
    }
    while (!take_page(true)) {
    }
    if (may_split(written_ - 1) && warp_ == 0) {
      own_ = {.number = written_};
      write_page();
    }
    return written_;
  }

 private:
  static constexpr PageBudget budget{shape};

  /// A page, with the load that has the lane's number.
  struct Page {
    u32 number;
    u32 loads;
    Place place;
    u32 users;
    bool closes;
  };

  /// A task that ends on such a page has only its stores there, and only its holds on one more.
  __forceinline__ bool may_split(u32 last_page) const {
    return plan_.splits(shape) && last_page + 1 >= least_split_pages();
  }

  __forceinline__ u32 before_lane(u32 lanes) const { return __popc(lanes & ((1U << lane_) - 1)); }

  __forceinline__ u32 head_of(u32 strip) const { return strip >> (__ffs(plan_.row_strips) - 1); }
  __forceinline__ u32 stacked_heads() const { return head_of(shape.strips()); }

  template <class Value>
  __forceinline__ void put(u32 offset, Value value) const {
    *reinterpret_cast<Value*>(pages_ + u64{own_.number} * shape.page_bytes() + offset) = value;
  }

  __forceinline__ u32 reaching(u32 column) const {
    u32 jobs = 0;
#pragma unroll
    for (int job = 0; job < shape.consumers; ++job) {
      jobs |= u32((column >= scratch_.reaches[job].first) & (column < scratch_.reaches[job].end)) << job;
    }
    return jobs;
  }

  /// The jobs whose cell is set. Reading even those that do not count lets all the reads be under way at once.
  __forceinline__ u32 choosing(u32 head, u32 column) const {
    const MaskSource& mask = plan_.mask;
    const u32 query_head = holds_keys ? pool_ * plan_.group + head : pool_ * plan_.pooled_heads;
    const u32 cell = min(column * shape.keys, streamed_tokens(mask) - 1U) / mask.block;
    const auto* cells = reinterpret_cast<const unsigned char*>(mask.cells) +
                        mask.first_list(item_, query_head, plan_.query_heads) * mask.cell_columns() +
                        u64{cell} * (holds_keys ? mask.cell_columns() : 1);
    u32 jobs = 0;
#pragma unroll
    for (int job = 0; job < shape.consumers; ++job) jobs |= min(u32{cells[scratch_.cells[job]]}, 1U) << job;
    return jobs;
  }

  /// A thread takes a column.
  __forceinline__ void add_columns(u32 head, u32 column) {
    const u32 users = reaching(column) & (plan_.mask.offsets == nullptr ? choosing(head, column) : ~0U);
    const u32 live = __ballot_sync(ptx::all_lanes, users != 0);
    if (lane_ == 0) scratch_.found[warp_] = __popc(live);
    __syncthreads();
    const u32 found = lane_ < warps_ ? scratch_.found[lane_] : 0;
    const u32 before = __reduce_add_sync(ptx::all_lanes, lane_ < warp_ ? found : 0) + before_lane(live);
    if (users != 0) {
      const u32 at = (oldest_ + waiting_ + before) % TaskScratch::capacity;
      scratch_.places[at] = Place::at(head, column * shape.key_pieces());
      scratch_.users[at] = users;
    }
    waiting_ += __reduce_add_sync(ptx::all_lanes, found);
    __syncthreads();
  }

  /// A lane takes a load. Says whether the page ends the task, which it may if `all_added`.
  __forceinline__ bool take_page(bool all_added) {
    const bool opens = written_ == 0;
    const u32 holds = opens ? budget.held_loads(jobs_) : 0;
    const u32 room = budget.room() - (opens ? budget.hold_bytes(jobs_) : 0);
    const u32 at = (oldest_ + lane_) % TaskScratch::capacity;
    u32 users = lane_ < waiting_ ? scratch_.users[at] : 0;
    const u32 bytes = ptx::sum_through_lane(budget.load_bytes(__popc(users)));
    if (bytes > room || holds + lane_ >= shape.page_loads()) users = 0;
    const u32 loads = __popc(__ballot_sync(ptx::all_lanes, users != 0));
    const u32 used = __reduce_max_sync(ptx::all_lanes, users != 0 ? bytes : 0);
    const bool closes = all_added && loads == waiting_ && used + budget.store_bytes(jobs_) <= room &&
                        (loads == 0 || !may_split(written_));
    if ((written_ & (warps_ - 1)) == warp_)
      own_ = {written_, loads, users != 0 ? scratch_.places[at] : Place{}, users, closes};
    oldest_ += loads;
    waiting_ -= loads;
    // Writing only when every warp has a page lets them all write at once.
    const u32 unwritten = ++written_ & (warps_ - 1);
    if (unwritten == 0 || (closes && warp_ < unwritten)) write_page();
    return closes;
  }

  __forceinline__ void write_page() const {
    const auto [number, loads, place, users, closes] = own_;
    const bool opens = number == 0 || (shape.splits_on_device() && number == written_);
    const u32 holds = opens ? budget.held_loads(jobs_) : 0;
    const u32 held_places = loads_offset(shape) + (holds + loads) * sizeof(LoadRecord);
    const u32 lists = held_places + (opens ? jobs_ * stacked_heads() * sizeof(Place) : 0);
    const u32 destinations = (lists + loads * budget.list_bytes() + 7) / 8 * 8;
    if (lane_ == 0) put<u16>(0, holds + loads);
    if (opens) write_holds(held_places);
    if (users != 0) write_load(holds + lane_, lists + lane_ * budget.list_bytes(), place, users);
    const u32 entries = destinations + (closes ? jobs_ * shape.strips() * sizeof(Destination) : 0);
    u32 offset = write_steps(entries, opens, closes, holds + lane_, place, users);
    if (closes && lane_ < jobs_) {
      write_store(offset, destinations + lane_ * shape.strips() * sizeof(Destination));
      offset += sizeof(Entry);
    }
    if (lane_ < shape.consumers) put(offset, Entry::of(EntryKind::turn, 0, 0));
  }

  /// Of the job that has the lane's number.
  __forceinline__ Place own_place(u32 strip) const {
    return Place::at((first_job_ + lane_) % plan_.row_jobs * stacked_heads() + head_of(strip),
                     scratch_.rows[lane_] * plan_.row_strips + (strip & (plan_.row_strips - 1)));
  }

  __forceinline__ void write_holds(u32 places) const {
    constexpr u32 each = shape.jobs_per_slot();
    if (lane_ >= jobs_) return;
    const u32 list = places + lane_ * stacked_heads() * sizeof(Place);
    for (u32 head = 0; head < stacked_heads(); ++head)
      put(list + head * sizeof(Place), own_place(head * plan_.row_strips));
    if (lane_ % each != 0) return;
    const u32 jobs = min(each, jobs_ - lane_);
    put(loads_offset(shape) + lane_ / each * sizeof(LoadRecord),
        LoadRecord::of(list, jobs * stacked_heads(), true, false, jobs * shape.warps));
  }

  __forceinline__ void write_load(u32 load, u32 list, Place place, u32 users) const {
    const Range kept{scratch_.reaches[__ffs(users) - 1].kept.begin, scratch_.reaches[31 - __clz(users)].kept.end};
    bool dirty = false;
    put(list, place);
#pragma unroll
    for (int piece = 0; piece < shape.key_pieces(); ++piece) {
      const u16 tokens = kept.within(place.strip() + piece);
      put(list + sizeof(Place) + piece * sizeof tokens, tokens);
      dirty |= tokens != 0xffff;
    }
    put(loads_offset(shape) + load * sizeof(LoadRecord),
        LoadRecord::of(list, 1, false, dirty, __popc(users) * shape.warps));
  }

  /// Lays out every consumer's entries, and writes all up to the last step. Returns where those of the consumer with
  /// the lane's number go on.
  __forceinline__ u32 write_steps(u32 offset, bool opens, bool closes, u32 load, Place place, u32 users) const {
    const u32 column = place.strip() / shape.key_pieces();
    u32 own_first = 0;
    u32 own_end = 0;
#pragma unroll 2
    for (u32 job = 0; job < shape.consumers; ++job) {
      const bool uses = (users >> job & 1) != 0;
      const u32 lanes = __ballot_sync(ptx::all_lanes, uses);
      const u32 steps = offset + (opens && job < jobs_) * sizeof(Entry);
      const u32 end = steps + __popc(lanes) * sizeof(Entry);
      if (uses) put(steps + before_lane(lanes) * sizeof(Entry), step_of(job, load, column));
      if (lane_ == job) own_first = offset, own_end = end;
      offset = end + (1 + (closes && job < jobs_)) * sizeof(Entry);
    }
    if (lane_ < shape.consumers) put<u16>(entry_offsets_offset + 2 * lane_, own_first);
    if (opens && lane_ < jobs_) {
      put(own_first, Entry::of(EntryKind::hold, lane_ / shape.jobs_per_slot(), lane_ % shape.jobs_per_slot()));
    }
    return own_end;
  }

  __forceinline__ Entry step_of(u32 job, u32 load, u32 column) const {
    const RowReach& reach = scratch_.reaches[job];
    if (column >= reach.first_full && column < reach.end_full) return Entry::of(EntryKind::step, load, ~0U);
    const u32 row = scratch_.rows[job];
    const u32 mask = (first_reach_ + row) * plan_.row_masks(shape) + RowMasks(plan_, row, reach).of_column(column);
    return Entry::of(EntryKind::step, load, ~0U, true, 1 + mask);
  }

  __forceinline__ void write_store(u32 offset, u32 list) const {
    put(offset, Entry::of(EntryKind::store, 0, list));
#pragma unroll
    for (int strip = 0; strip < shape.strips(); ++strip) {
      put(list + strip * sizeof(Destination), Destination{own_place(strip), no_partial});
    }
  }

  const PlanParameters& plan_;
  TaskScratch& scratch_;
  u32 lane_ = ptx::lane();
  u32 warp_ = threadIdx.x / 32;
  u32 warps_ = blockDim.x / 32;  // A power of 2.
  u32 item_;
  u32 pool_;
  u32 first_job_;
  u32 jobs_;
  u32 first_reach_;
  char* pages_;
  u32 written_ = 0;
  u32 oldest_ = 0;
  u32 waiting_ = 0;
  Page own_{};
};

}  // namespace ziggs
