#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "schedule/cost.hpp"
#include "schedule/order.hpp"

namespace ziggs {

/// What the model says happens in a thread block, in cycles from its start. Ring entry n is in slot n % slots.
struct Trace {
  struct Entry {
    bool held = false;  ///< Jobs' rows, and not a streamed load.
    int64_t issued = 0;
    int64_t landed = 0;  ///< For a held entry, the rows of its first job.
    int64_t released = 0;
  };
  /// A consumer's use of an entry: a step, or a hold if the entry is held.
  struct Use {
    int consumer = 0;
    int64_t entry = 0;
    int64_t begin = 0;
    int64_t end = 0;
  };
  std::vector<Entry> entries;
  std::vector<Use> uses;
  int64_t finish = 0;
};

/// The event simulator of one thread block. It takes events in ring order, so it also times a part of a task.
class Ring {
 public:
  explicit Ring(const Costs& costs, Trace* trace = nullptr) : costs_(costs), trace_(trace) {}

  /// The consumer stores the job that it had, and takes the next one's rows from the ring.
  void hold(int consumer);
  /// Issues a streamed load, and returns its entry.
  int64_t load(int columns);
  void step(int consumer, int64_t entry) { use(consumer, entry, costs_.step_pipe, costs_.step_latency); }
  /// Runs a whole task after what came before.
  void run(const Task& task);
  void run(const Order& order);

  [[nodiscard]] int64_t entries() const { return entries_; }
  /// The entry that the next job's rows would be in.
  [[nodiscard]] int64_t next_held_entry() const { return entries_ - (held_room_ > 0 ? 1 : 0); }
  /// When the next entry's bytes could start to move.
  [[nodiscard]] int64_t next_transfer() const { return std::max(link_, next_issue()); }
  [[nodiscard]] int64_t pipe_free() const { return pipe_; }
  [[nodiscard]] int64_t consumer_free(int consumer) const { return consumer_free_[consumer]; }
  [[nodiscard]] int64_t finish() const { return finish_; }

 private:
  // No configuration has more slots or consumers.
  static constexpr int capacity = 64;

  [[nodiscard]] int64_t next_issue() const {
    return std::max(issued_ + costs_.issue_cycles, released_[(entries_ + capacity - costs_.slots) % capacity]);
  }
  void issue(bool held);
  void transfer(int64_t link_cycles, int64_t pipe_cycles);
  template <class AnyTask>
  void run_any(const AnyTask& task);

  void use(int consumer, int64_t entry, int64_t pipe_cycles, int64_t latency) {
    const int64_t landed = landed_[entry % capacity];
    const int64_t begin = std::max(consumer_free_[consumer], landed);
    pipe_ = std::max(pipe_, landed) + pipe_cycles;
    const int64_t end = std::max(begin + latency, pipe_);
    consumer_free_[consumer] = end;
    released_[entry % capacity] = std::max(released_[entry % capacity], end);
    finish_ = std::max(finish_, end);
    if (trace_ != nullptr) record({consumer, entry, begin, end});
  }
  void record(const Trace::Use& use);

  Costs costs_;
  Trace* trace_;
  int64_t entries_ = 0;
  int held_room_ = 0;
  int64_t issued_ = 0;
  int64_t link_ = 0;
  int64_t pipe_ = 0;
  int64_t finish_ = 0;
  std::array<int64_t, capacity> landed_{};
  std::array<int64_t, capacity> released_{};
  std::array<int64_t, capacity> consumer_free_{};
};

/// The time that a task adds to a thread block that is already running, found by running it after itself.
int64_t task_cycles(const Task& task, const Costs& costs);
int64_t task_cycles(const Order& order, const Costs& costs);

/// The order with its `task_cycles`.
TimedOrder timed(Order order, const Costs& costs);

}  // namespace ziggs
