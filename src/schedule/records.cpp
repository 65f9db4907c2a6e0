#include "schedule/records.hpp"

#include <algorithm>
#include <bit>
#include <deque>
#include <optional>
#include <unordered_set>
#include <utility>

#include "schedule/pages.hpp"
#include "schedule/part_merges.hpp"
#include "schedule/parts.hpp"
#include "schedule/pools.hpp"
#include "schedule/tile_lists.hpp"
#include "schedule/validate.hpp"
#include "support/math.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

using PoolStrips = std::vector<std::span<const uint32_t>>;

/// For each key piece, the keys that the loaders may leave in place: those that a query of the pool attends, and those
/// past the end, which are zero anyway.
std::vector<uint16_t> find_kept_keys(const Mask& mask, const PoolStrips& pool) {
  const int64_t pieces = mask.shape().key_pieces();
  std::vector<uint16_t> kept(pieces);
  std::vector<int> full_runs_opened(pieces + 1);
  std::unordered_set<uint32_t> seen;
  for (const auto strip_ids : pool) {
    for (const uint32_t id : strip_ids) {
      if (!seen.insert(id).second) continue;
      for (const Run& run : mask.runs(id)) {
        uint16_t keys = 0;
        for (const uint16_t row : mask.pieces()[run.piece]) keys |= row;
        if (keys == UINT16_MAX) {
          ++full_runs_opened[run.first];
          --full_runs_opened[run.first + run.count];
        } else {
          for (uint32_t piece = run.first; piece < run.first + run.count; ++piece) kept[piece] |= keys;
        }
      }
    }
  }
  int open = 0;
  for (int64_t piece = 0; piece < pieces; ++piece) {
    open += full_runs_opened[piece];
    if (open > 0) kept[piece] = UINT16_MAX;
  }
  if (const int64_t ragged = mask.shape().keys % piece_tokens; ragged != 0) kept.back() |= UINT16_MAX << ragged;
  return kept;
}

/// Writes the pages of one sheet's tasks.
class SheetEncoder {
 public:
  SheetEncoder(const Mask& mask, PoolStrips pool, Records& records, TokenMaskWriter& token_masks,
               std::optional<TileLister> lister, bool all_partial)
      : mask_(mask),
        pool_(std::move(pool)),
        records_(records),
        shape_(records.shape),
        token_masks_(token_masks),
        lister_(std::move(lister)),
        all_partial_(all_partial),
        writer_(records.shape, records.pages),
        kept_keys_(find_kept_keys(mask, pool_)),
        taken_by_(ceil_div(mask.shape().key_pieces(), records.streamed_unit_strips)) {}

  SheetRecords encode(const Sheet& sheet) {
    SheetRecords result;
    number_partials(sheet, result);
    for (const Task& task : sheet.tasks) {
      const uint32_t first = page_count();
      encode(task);
      result.tasks.push_back({first, page_count() - first});
    }
    return result;
  }

 private:
  struct RowParts {
    uint32_t count = 0;
    uint32_t next_partial = no_partial;
  };

  [[nodiscard]] uint32_t page_count() const { return records_.pages.size() / shape_.page_bytes(); }
  [[nodiscard]] uint32_t strip_count() const { return mask_.shape().strips(); }
  [[nodiscard]] size_t row_index(const Segment& segment) const { return segment.row * pool_.size() + segment.head; }

  [[nodiscard]] std::span<const uint32_t> columns(const Task& task, size_t load) const {
    const size_t count = shape_.key_pieces() / records_.streamed_unit_strips;
    return std::span(task.columns).subspan(load * count, count);
  }

  /// The segment that holds one of a job's strips, and the strip's place. Null for padding.
  [[nodiscard]] std::pair<const Segment*, Place> locate(const Job& job, int strip) const {
    const size_t index = strip / records_.held_unit_strips;
    if (index < job.segments.size()) {
      const Segment& segment = job.segments[index];
      const uint32_t at = segment.row * records_.held_unit_strips + strip % records_.held_unit_strips;
      if (at < strip_count()) return {&segment, Place::at(segment.head, at)};
    }
    return {nullptr, Place::at(0, strip_count())};
  }

  /// A split row's partial results lie strip by strip, each strip's in the order of the sheet's jobs.
  void number_partials(const Sheet& sheet, SheetRecords& result) {
    const uint32_t unit = records_.held_unit_strips;
    row_parts_.resize(ceil_div(strip_count(), unit) * pool_.size());
    if (shape_.step == StepKind::sddmm) return;
    for (const Task& task : sheet.tasks) {
      for (const Job& job : task.jobs) {
        for (const Segment& segment : job.segments) ++row_parts_[row_index(segment)].count;
      }
    }
    for (size_t index = 0; index < row_parts_.size(); ++index) {
      RowParts& parts = row_parts_[index];
      if (parts.count < 2 && !all_partial_) continue;
      parts.next_partial = result.partials;
      const auto head = static_cast<uint32_t>(index % pool_.size());
      const auto first = static_cast<uint32_t>(index / pool_.size() * unit);
      for (uint32_t strip = first; strip < std::min(first + unit, strip_count()); ++strip) {
        result.merges.push_back({0, head, strip, result.partials, parts.count});
        result.partials += parts.count;
      }
    }
  }

  void encode(const Task& task) {
    ring_numbers_.clear();
    plan_entries(task);
    running_.assign(shape_.consumers, nullptr);
    size_t next_job = 0;
    for (size_t load = 0; load <= task.users.size(); ++load) {
      while (next_job < task.jobs.size() && task.jobs[next_job].start == load) next_job = add_held(task, next_job);
      if (load < task.users.size()) add_streamed(task, load);
    }
    for (int consumer = 0; consumer < shape_.consumers; ++consumer) end_job(consumer);
    writer_.end_task();
  }

  /// Works out each job's hold and steps, since an entry may carry the list of the one after it.
  void plan_entries(const Task& task) {
    entries_.resize(task.jobs.size());
    for (size_t job = 0; job < task.jobs.size(); ++job) {
      entries_[job] = {{task.jobs[job].consumer, Entry::of(EntryKind::hold, 0, 0)}};
    }
    for (size_t load = 0; load < task.users.size(); ++load) {
      for_each_bit(task.users[load], [&](int job) {
        const StepTile tile = step_tile(task, job, load);
        PageWriter::Use step{task.jobs[job].consumer, token_masks_.step_entry(tile.pieces)};
        if (lister_) {
          step.entry.payload = 0;
          step.list = lister_->list(tile);
        }
        entries_[job].push_back(std::move(step));
      });
    }
    for (const uint32_t column : task.columns) {
      if (column != no_column) taken_by_[column] = 0;
    }
    if (lister_ && shape_.step == StepKind::spmm && !shape_.listed) move_lists_ahead();
  }

  void move_lists_ahead() {
    const size_t ahead = shape_.tiles_ahead();
    const size_t words = shape_.tile_list_words();
    // For each consumer, its first hold and then its steps.
    std::vector<std::vector<PageWriter::Use*>> carriers(shape_.consumers);
    for (auto& job : entries_) {
      auto& earlier = carriers[job.front().consumer];
      if (earlier.empty()) earlier.emplace_back(&job.front())->list.assign(ahead * words, no_piece);
      for (auto step = job.begin() + 1; step != job.end(); ++step) {
        const size_t number = earlier.size() - 1;
        std::vector<uint32_t> list = std::exchange(step->list, {});
        if (number < ahead) {
          std::ranges::copy(list, &earlier.front()->list[number * words]);
        } else {
          earlier[number + 1 - ahead]->list = std::move(list);
        }
        earlier.push_back(&*step);
      }
    }
  }

  PageWriter::Use next_entry(size_t job) {
    PageWriter::Use use = std::move(entries_[job].front());
    entries_[job].pop_front();
    return use;
  }

  /// Fills one slot with the rows of jobs from `first` on, and returns the first job that is left.
  size_t add_held(const Task& task, size_t first) {
    const size_t start = task.jobs[first].start;
    const size_t limit = std::min(task.jobs.size(), first + shape_.jobs_per_slot());
    size_t end = first + 1;
    while (end < limit && task.jobs[end].start == start) ++end;

    begin_load(true, end - first);
    for (size_t job = first; job < end; ++job) {
      for (int strip = 0; strip < shape_.strips(); strip += records_.held_unit_strips) {
        load_.units.push_back(locate(task.jobs[job], strip).second);
      }
    }
    int held_load = 0;
    for (size_t job = first; job < end; ++job) {
      const uint32_t consumer = task.jobs[job].consumer;
      end_job(consumer);
      running_[consumer] = &task.jobs[job];
      PageWriter::Use hold = next_entry(job);
      if (shape_.head_dim > 0) hold.entry.payload = job - first;
      if (shape_.head_dim == 0) {
        writer_.add_alone(hold);
      } else if (job == first) {
        load_.uses.push_back(hold);
        held_load = writer_.add_load(load_);
      } else {
        writer_.add_earlier_use(hold, held_load);
      }
      for (size_t load = start - std::min<size_t>(start, shape_.slots); load < start; ++load) {
        if ((task.users[load] >> job & 1) != 0) writer_.add_earlier_use(next_entry(job), ring_numbers_[load]);
      }
    }
    return end;
  }

  void add_streamed(const Task& task, size_t load) {
    const uint32_t unit = records_.streamed_unit_strips;
    const uint32_t per_head = records_.streamed_head_strips;
    begin_load(false, std::popcount(task.users[load]));
    for (const uint32_t column : columns(task, load)) {
      const uint32_t first = column == no_column ? kept_keys_.size() : column * unit;
      load_.units.push_back(column == no_column ? Place::at(0, per_head)
                                                : Place::at(first / per_head, first % per_head));
      for (uint32_t piece = first; piece < first + unit; ++piece) {
        load_.kept_keys.push_back(piece < kept_keys_.size() ? kept_keys_[piece] : UINT16_MAX);
      }
    }
    // Only rows of values need zeroing. A linear layer's unused inputs count as they would in a dense one.
    const bool needs_zeros = shape_.value_dim > 0 && !shape_.dense_transposed;
    if (!needs_zeros || std::ranges::count(load_.kept_keys, UINT16_MAX) == std::ssize(load_.kept_keys)) {
      load_.kept_keys.clear();
    }
    for_each_bit(task.users[load], [&](int job) {
      if (task.jobs[job].start <= load) load_.uses.push_back(next_entry(job));
    });
    ring_numbers_.push_back(writer_.add_load(load_));
  }

  void begin_load(bool held, size_t jobs) {
    load_.held = held;
    load_.releases = jobs * shape_.warps;
    load_.units.clear();
    load_.kept_keys.clear();
    load_.uses.clear();
  }

  StepTile step_tile(const Task& task, size_t job_index, size_t load) {
    const uint32_t unit = records_.streamed_unit_strips;
    StepTile tile;
    tile.pieces.fill(dead_piece);
    size_t first_piece = 0;
    for (const uint32_t column : columns(task, load)) {
      if (column != no_column && (taken_by_[column] >> job_index & 1) == 0) {
        taken_by_[column] |= uint64_t{1} << job_index;
        for (uint32_t piece = 0; piece < unit; ++piece) tile.key_pieces[first_piece + piece] = column * unit + piece;
        for (int strip = 0; strip < shape_.strips(); ++strip) {
          const auto [segment, place] = locate(task.jobs[job_index], strip);
          if (segment == nullptr || column < segment->first_column || column >= segment->end_column) continue;
          tile.strips[strip] = place;
          look_up(place, column * unit,
                  std::span(tile.pieces).subspan(size_t{max_load_pieces} * strip + first_piece, unit));
        }
      }
      first_piece += unit;
    }
    return tile;
  }

  void look_up(Place place, uint32_t first, std::span<uint32_t> ids) const {
    const auto runs = mask_.runs(pool_[place.head()][place.strip()]);
    const auto end = static_cast<uint32_t>(first + ids.size());
    auto run = std::ranges::partition_point(runs, [&](const Run& other) { return other.first + other.count <= first; });
    for (; run != runs.end() && run->first < end; ++run) {
      for (uint32_t piece = std::max(run->first, first); piece < std::min(run->first + run->count, end); ++piece) {
        ids[piece - first] = run->piece;
      }
    }
  }

  void end_job(uint32_t consumer) {
    const Job* job = std::exchange(running_[consumer], nullptr);
    if (job == nullptr) return;
    PageWriter::Use store{consumer, Entry::of(EntryKind::store, 0, 0)};
    uint32_t first_partial = no_partial;
    for (int strip = 0; strip < shape_.strips(); ++strip) {
      const auto [segment, place] = locate(*job, strip);
      Destination destination{place, no_partial};
      if (RowParts* parts = segment != nullptr ? &row_parts_[row_index(*segment)] : nullptr;
          parts && parts->next_partial != no_partial) {
        const int within = strip % records_.held_unit_strips;
        if (within == 0) first_partial = parts->next_partial++;
        destination.partial = first_partial + within * parts->count;
      }
      store.list.insert(store.list.end(), {destination.place.bits, destination.partial});
    }
    writer_.add_alone(store);
  }

  const Mask& mask_;
  PoolStrips pool_;
  Records& records_;
  KernelShape shape_;
  TokenMaskWriter& token_masks_;
  std::optional<TileLister> lister_;
  bool all_partial_;
  PageWriter writer_;
  std::vector<uint16_t> kept_keys_;
  std::vector<RowParts> row_parts_;

  // The task in hand.
  std::vector<uint64_t> taken_by_;                    // For each column, the jobs that have had it.
  std::vector<int> ring_numbers_;                     // Of the streamed loads.
  std::vector<std::deque<PageWriter::Use>> entries_;  // For each job, those that are still to write.
  std::vector<const Job*> running_;
  PageWriter::Load load_;
};

/// With no `workload`, it leaves out the tile lists and the orders of the tokens.
Records build(const Mask& mask, const Program& program, const Workload* workload) {
  validate_program(program, mask.shape());
  const Recipe& recipe = program.recipe;
  Records records;
  records.has_tile_lists = workload != nullptr && workload->blocks;
  records.shape = kernel_shape(program, records.has_tile_lists ? workload->blocks->block() : piece_tokens,
                               workload != nullptr ? workload->goal.problem.features : AttentionFeatures{});
  if (workload != nullptr) {
    records.held_order = joined_order(program.parts, streams_queries(program.operation));
    records.streamed_order = joined_order(program.parts, !streams_queries(program.operation));
  }
  const bool merges_parts = workload != nullptr && program.parts.size() > 1 && program.operation != Operation::sddmm;
  records.held_unit_strips = recipe.row_tokens() / piece_tokens;
  records.streamed_unit_strips = recipe.column_tokens() / piece_tokens;
  records.streamed_head_strips = mask.shape().key_pieces() / program.problem.streamed_heads;
  records.sheets.resize(program.sheets.size());

  TokenMaskWriter token_masks(mask, records.shape, records.token_masks);
  const Pools pools(mask.shape(), recipe.pooled_heads);
  for (int64_t pool = 0; pool < pools.count(); ++pool) {
    const uint32_t sheet = program.sheet_of_pool[pool];
    if (!records.sheets[sheet].tasks.empty()) continue;
    std::vector<int64_t> planes;
    PoolStrips strips;
    for (int head = 0; head < recipe.pooled_heads; ++head) {
      strips.push_back(mask.strip_ids(planes.emplace_back(pools.plane(pool, head))));
    }
    std::optional<TileLister> lister;
    if (records.has_tile_lists) lister.emplace(*workload, mask, std::move(planes), records);
    records.sheets[sheet] = SheetEncoder(mask, std::move(strips), records, token_masks, std::move(lister), merges_parts)
                                .encode(program.sheets[sheet]);
  }
  if (merges_parts) merge_across_parts(records, workload->mask.shape().queries, recipe.pooled_heads);
  return records;
}

}  // namespace

Records build_records(const Workload& workload, const Program& program) {
  return build(workload.mask_of(program), program, &workload);
}

Records build_records(const Mask& mask, const Program& program) { return build(mask, program, nullptr); }

}  // namespace ziggs
