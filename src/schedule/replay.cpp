#include "schedule/replay.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <optional>

#include "support/text.hpp"

namespace ziggs {
namespace {

void require_runnable(bool condition, const char* fault) {
  if (!condition) refuse("the program cannot run: ", fault, ".");
}

class TaskReader {
 public:
  explicit TaskReader(const Records& records)
      : records_(records), shape_(records.shape), consumers_(shape_.consumers) {}

  ReplayedTask read(PageRange pages) && {
    for (size_t page = pages.first; page < pages.first + pages.count; ++page) {
      page_ = std::span(records_.pages).subspan(page * shape_.page_bytes(), shape_.page_bytes());
      first_load_ = static_cast<int>(slots_.size());
      const int loads = at<uint16_t>(0);
      require_runnable(loads <= shape_.page_loads(), "a page has too many loads");
      for (int load = 0; load < loads; ++load) read_load(at<LoadRecord>(loads_offset(shape_), load));
      for (int consumer = 0; consumer < shape_.consumers; ++consumer) read_entries(consumer);
      for (int load = first_load_; load < first_load_ + loads; ++load) {
        require_runnable(slots_[load].releases > 0, "nothing in its page waits for a load");
      }
    }
    for (const Slot& slot : slots_)
      require_runnable(slot.releases == slot.record.releases(), "a load miscounts its users");
    for (const Consumer& consumer : consumers_) require_runnable(!consumer.job, "a job is never stored");
    return std::move(task_);
  }

 private:
  struct Slot {
    LoadRecord record;
    uint32_t releases = 0;
  };

  struct Consumer {
    std::optional<ReplayedJob> job;
    int newest_load = 0;
    std::deque<std::vector<uint32_t>> fetched;
  };

  template <class Value>
  [[nodiscard]] Value at(size_t offset, size_t index = 0) const {
    offset += index * sizeof(Value);
    require_runnable(offset % alignof(Value) == 0 && offset + sizeof(Value) <= page_.size(),
                     "a record lies outside its page");
    Value value{};
    std::memcpy(&value, &page_[offset], sizeof value);
    return value;
  }

  void read_load(LoadRecord record) {
    const uint32_t unit = record.held() ? records_.held_unit_strips : records_.streamed_unit_strips;
    const size_t kept_keys = record.list_offset() + record.units() * sizeof(Place);
    auto& strips = task_.loads.emplace_back(record.units() * unit);
    for (size_t strip = 0; strip < strips.size(); ++strip) {
      const auto first = at<Place>(record.list_offset(), strip / unit);
      strips[strip].place = Place::at(first.head(), first.strip() + strip % unit);
      strips[strip].order = record.held() ? records_.held_order : records_.streamed_order;
      if (record.dirty()) strips[strip].kept = at<uint16_t>(kept_keys, strip);
    }
    require_runnable(record.held() ? std::ssize(strips) <= int64_t{shape_.jobs_per_slot()} * shape_.strips()
                                   : std::ssize(strips) == shape_.key_pieces(),
                     "a load does not fit its slot");
    slots_.push_back({record});
  }

  void read_entries(int index) {
    Consumer& consumer = consumers_[index];
    for (size_t offset = at<uint16_t>(entry_offsets_offset, index);; offset += sizeof(Entry)) {
      const auto entry = at<Entry>(offset);
      if (entry.kind() == EntryKind::turn) return;
      require_runnable(consumer.job.has_value() != (entry.kind() == EntryKind::hold),
                       "a consumer's entries are out of order");
      ReplayedJob& job = consumer.job ? *consumer.job : consumer.job.emplace();
      if (entry.kind() == EntryKind::step) {
        job.steps.push_back(read_step(consumer, entry));
      } else if (entry.kind() == EntryKind::hold && shape_.head_dim == 0) {
        if (entry.payload != 0) consumer.fetched.clear();
        for (int tile = 0; entry.payload != 0 && tile < shape_.tiles_ahead(); ++tile) {
          consumer.fetched.push_back(tile_list(entry, tile));
        }
      } else if (entry.kind() == EntryKind::hold) {
        const auto& strips = task_.loads[use(consumer, entry)];
        const ptrdiff_t first = ptrdiff_t{entry.payload} * shape_.strips();
        require_runnable(first + shape_.strips() <= std::ssize(strips), "a job's rows are not in their slot");
        job.held.assign(strips.begin() + first, strips.begin() + first + shape_.strips());
      } else {
        for (int strip = 0; strip < shape_.strips(); ++strip) {
          job.destinations.push_back(at<Destination>(entry.payload, strip));
        }
        task_.jobs.push_back(std::move(job));
        consumer.job.reset();
      }
    }
  }

  [[nodiscard]] std::vector<uint32_t> tile_list(Entry entry, int tile = 0) const {
    std::vector<uint32_t> words;
    for (int word = 0; records_.has_tile_lists && entry.payload != 0 && word < shape_.tile_list_words(); ++word) {
      words.push_back(at<uint32_t>(entry.payload, tile * shape_.tile_list_words() + word));
    }
    return words;
  }

  ReplayedStep read_step(Consumer& consumer, Entry entry) {
    ReplayedStep step{entry, use(consumer, entry), tile_list(entry)};
    if (!records_.has_tile_lists) return step;
    if (shape_.step == StepKind::spmm && !shape_.listed) {
      consumer.fetched.push_back(std::move(step.tile_list));
      step.tile_list = std::move(consumer.fetched.front());
      consumer.fetched.pop_front();
    }
    require_runnable(!step.tile_list.empty(), "a step has no tile");
    step.entry.payload = 0;
    for (size_t word = 0; word < step.tile_list.size(); ++word) {
      const bool live = shape_.listed || step.tile_list[word] != no_piece;
      step.entry.payload |= static_cast<uint32_t>(live)
                            << (word / shape_.key_pieces() * 8 + word % shape_.key_pieces());
    }
    return step;
  }

  /// Load n waits for the users of load n - slots. None of those waits for load n or later first, so by induction every
  /// load is issued.
  uint32_t use(Consumer& consumer, Entry entry) {
    const int load = first_load_ + entry.load();
    require_runnable(load >= 0 && load < std::ssize(slots_), "an entry names a load that is not there");
    consumer.newest_load = std::max(consumer.newest_load, load);
    require_runnable(consumer.newest_load - load < shape_.slots, "a job waits for a slot that it has yet to use");
    require_runnable(slots_[load].record.held() == (entry.kind() == EntryKind::hold),
                     "an entry names the wrong kind of load");
    slots_[load].releases += shape_.warps;
    return load;
  }

  const Records& records_;
  KernelShape shape_;
  std::span<const std::byte> page_;
  int first_load_ = 0;
  std::vector<Slot> slots_;
  std::vector<Consumer> consumers_;
  ReplayedTask task_;
};

}  // namespace

ReplayedTask replay_task(const Records& records, PageRange pages) { return TaskReader(records).read(pages); }

}  // namespace ziggs
