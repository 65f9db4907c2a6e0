#include "schedule/episode.hpp"

#include <algorithm>
#include <limits>
#include <span>
#include <utility>

#include "schedule/estimate.hpp"
#include "support/math.hpp"

namespace ziggs {
namespace {

// Bounds on the classes that one decision looks at, which keep time linear in the size of a group.
constexpr int scored_classes = 32;
constexpr size_t filler_classes = 256;

constexpr float lowest = std::numeric_limits<float>::lowest();

}  // namespace

Episode::Episode(const Demand& demand, const Costs& costs)
    : costs_(costs), ring_(costs), need_(demand.users), idle_(bit(costs.consumers) - 1) {
  for (uint32_t bundle = 0; bundle < demand.bundles; ++bundle) waiting_ |= bit(bundle);
  for (const uint64_t users : need_) {
    for_each_bit(users, [&](int bundle) { ++progress_[bundle].columns_left; });
    waiting_pairs_ += std::popcount(users);
  }
  const Bounds least = bounds(costs, static_cast<double>(waiting_pairs_) / costs.columns_per_load, 0,
                              static_cast<double>(need_.size()), demand.bundles);
  reloads_ = costs.columns_per_load > 1 && least.pipe > least.link;
}

int Episode::first_free_consumer() const {
  return best_bit(idle_, [&](int consumer) { return -ring_.consumer_free(consumer); });
}

uint32_t Episode::longest_waiting() const {
  return best_bit(waiting_, [&](int bundle) { return progress_[bundle].columns_left; });
}

int Episode::most_lagging() const {
  return best_bit(active_, [&](int bundle) { return progress_[bundle].lag; });
}

/// The columns that each consumer has left if the work is spread evenly.
float Episode::even_share() const {
  return static_cast<float>(waiting_pairs_ + active_pairs_) / static_cast<float>(costs_.consumers);
}

/// Whether these columns leave the bundle with a step less to take.
bool Episode::saves_step(uint32_t bundle, int columns) const {
  return columns > (progress_[bundle].columns_left - 1) % costs_.columns_per_load;
}

/// What the bundle needs of a load, or 0 if that is too little to be worth a step.
int Episode::claimable_columns(size_t load, uint32_t bundle) const {
  const int width = costs_.columns_per_load;
  int count = 0;
  for (const uint32_t column : std::span(order_.columns).subspan(load * width, width)) {
    count += column != no_column && has_bit(need_[column], bundle) ? 1 : 0;
  }
  return saves_step(bundle, count) ? count : 0;
}

size_t Episode::first_load_within(int reach) const {
  return std::ranges::lower_bound(entries_, ring_.next_held_entry() - reach) - entries_.begin();
}

/// Half the fall in the summed squares of the lags if these users took a load.
float Episode::urgency(uint64_t users) const {
  float sum = 0;
  for_each_bit(users, [&](int bundle) { sum += progress_[bundle].lag - 0.5F; });
  return sum;
}

uint32_t Episode::most_urgent_class(int bundle) const {
  uint32_t best = 0;
  float best_score = lowest;
  int scored = 0;
  for (uint32_t index = 0; index < classes_.size() && scored < scored_classes; ++index) {
    if (!has_bit(classes_[index].users, bundle)) continue;
    ++scored;
    const float score = urgency(classes_[index].users);
    if (score > best_score) {
      best = index;
      best_score = score;
    }
  }
  return best;
}

/// A load of the seed's columns, topped up with what other classes have beyond whole loads, for the least padding.
Action Episode::pack(uint32_t seed) const {
  const int width = costs_.columns_per_load;
  Action action;
  const auto take = [&](uint32_t index, int count) {
    std::fill_n(action.classes.begin() + action.columns, count, index);
    action.columns += count;
    action.users |= classes_[index].users;
    action.served += count * std::popcount(classes_[index].users);
  };
  take(seed, std::min(width, classes_[seed].size()));
  // One user needs every column, so the load still has a use when others are left out.
  const uint64_t lead = reloads_ ? bit(best_bit(action.users, [&](int bundle) { return progress_[bundle].lag; })) : 0;
  while (action.columns < width) {
    uint32_t best = 0;
    int best_count = 0;
    float best_score = lowest;
    for (uint32_t index = 0; index < std::min(classes_.size(), filler_classes); ++index) {
      const Class& filler = classes_[index];
      const int spare = filler.size() & (width - 1);
      if ((filler.users & lead) != lead || (spare == 0 && !reloads_)) continue;
      const int count = std::min(width - action.columns, spare == 0 ? width : spare);
      // Breaking into a class's whole loads is the last resort.
      const auto score =
          static_cast<float>(std::popcount(filler.users & action.users) -
                             4 * std::popcount(filler.users & ~action.users) - (spare == 0 ? max_task_jobs : 0));
      if (score > best_score && !std::ranges::contains(std::span(action.classes).first(action.columns), index)) {
        best = index;
        best_count = count;
        best_score = score;
      }
    }
    if (best_count == 0) break;
    take(best, best_count);
  }
  return reloads_ && action.served < width * std::popcount(action.users) ? without_padded_users(action) : action;
}

/// Those that are left out get their columns from a later load.
Action Episode::without_padded_users(Action action) const {
  for_each_bit(action.users, [&](int bundle) {
    const auto count =
        static_cast<int>(std::count_if(action.classes.begin(), action.classes.begin() + action.columns,
                                       [&](uint32_t index) { return has_bit(classes_[index].users, bundle); }));
    if (saves_step(bundle, count) || count == action.columns) return;
    action.users &= ~bit(bundle);
    action.served -= count;
  });
  return action;
}

Action Episode::greedy_action() {
  if (can_start()) {
    // Bundles come with similar ones together, so they keep their order unless a long one would finish last.
    const uint32_t longest = longest_waiting();
    const uint32_t next = std::countr_zero(waiting_);
    const int length = progress_[longest].columns_left;
    const bool critical =
        4 * length > 5 * progress_[next].columns_left && 2 * static_cast<float>(length) > even_share();
    return {.bundle = critical ? longest : next, .reach = costs_.slots / 4};
  }
  classify();
  return pack(most_urgent_class(most_lagging()));
}

void Episode::apply(const Action& action) {
  if (action.users == 0) {
    start(action.bundle, action.reach);
  } else {
    load(action);
  }
}

/// Sorts the columns that running jobs need into classes, by counting in a hash table.
void Episode::classify() {
  if (std::exchange(classified_, true)) return;
  const int hash_bits = std::bit_width(2 * need_.size());
  std::vector<uint32_t> table(bit(hash_bits), no_column);
  std::vector<std::pair<uint32_t, uint32_t>> members;
  members.reserve(need_.size());
  classes_.clear();
  for (uint32_t column = 0; column < need_.size(); ++column) {
    const uint64_t users = need_[column] & active_;
    if (users == 0) continue;
    size_t at = users * 0x9e3779b97f4a7c15 >> (64 - hash_bits);
    while (table[at] != no_column && classes_[table[at]].users != users) at = (at + 1) & (table.size() - 1);
    if (table[at] == no_column) {
      table[at] = classes_.size();
      classes_.push_back({.users = users});
    }
    ++classes_[table[at]].end;
    members.emplace_back(table[at], column);
  }
  uint32_t placed = 0;
  for (Class& each : classes_) {
    each.next = placed;
    placed += std::exchange(each.end, placed);
  }
  open_.resize(placed);
  for (const auto& [index, column] : members) open_[classes_[index].end++] = column;
  open_columns_ = static_cast<int>(placed);
}

/// Credits each running job with its share of one load. The last jobs are paced to finish together. Until then short
/// jobs go as fast as long ones, to make room for those that wait.
void Episode::pace() {
  const float least = waiting_ == 0 ? 0 : even_share();
  const auto backlog = [&](int bundle) { return std::max(least, static_cast<float>(progress_[bundle].columns_left)); };
  float total = 0;
  for_each_bit(active_, [&](int bundle) { total += backlog(bundle); });
  const float rate = static_cast<float>(active_pairs_) / static_cast<float>(open_columns_) / total;
  for_each_bit(active_, [&](int bundle) { progress_[bundle].lag += rate * backlog(bundle); });
}

void Episode::start(uint32_t bundle, int reach) {
  Progress& progress = progress_[bundle];
  progress.job = static_cast<int>(order_.jobs.size());
  progress.consumer = first_free_consumer();
  order_.jobs.push_back({bundle, static_cast<uint32_t>(progress.consumer), static_cast<uint32_t>(entries_.size())});
  const size_t first_claim = first_load_within(reach);
  ring_.hold(progress.consumer);
  waiting_ &= ~bit(bundle);
  waiting_pairs_ -= progress.columns_left;
  if (progress.columns_left == 0) return;
  active_ |= bit(bundle);
  active_pairs_ += progress.columns_left;
  idle_ &= ~bit(progress.consumer);
  classified_ = false;
  for (size_t load = first_claim; load < entries_.size(); ++load) {
    if (claimable_columns(load, bundle) > 0) serve(load, static_cast<int>(bundle));
  }
}

void Episode::load(const Action& action) {
  pace();
  for (int at = 0; at < costs_.columns_per_load; ++at) {
    order_.columns.push_back(at < action.columns ? open_[classes_[action.classes[at]].next++] : no_column);
  }
  open_columns_ -= action.columns;
  for (int at = 0; at < action.columns; ++at) classified_ &= (classes_[action.classes[at]].users & ~action.users) == 0;
  std::array<uint32_t, max_load_columns> taken = action.classes;
  for (int at = 0; at < action.columns; ++at) {
    if (taken[at] >= classes_.size() || classes_[taken[at]].size() > 0) continue;
    const uint32_t index = taken[at];
    classes_[index] = classes_.back();
    classes_.pop_back();
    std::replace(taken.begin() + at + 1, taken.end(), static_cast<uint32_t>(classes_.size()), index);
  }
  order_.users.push_back(0);
  entries_.push_back(ring_.load(action.columns));
  // The simulator takes a load's users in job order.
  uint64_t jobs = 0;
  for_each_bit(action.users, [&](int bundle) { jobs |= bit(progress_[bundle].job); });
  for_each_bit(jobs, [&](int job) {
    const auto bundle = static_cast<int>(order_.jobs[job].bundle);
    progress_[bundle].lag -= 1;
    serve(entries_.size() - 1, bundle);
  });
}

void Episode::serve(size_t load, int bundle) {
  Progress& progress = progress_[bundle];
  const int width = costs_.columns_per_load;
  for (const uint32_t column : std::span(order_.columns).subspan(load * width, width)) {
    if (column == no_column || !has_bit(need_[column], bundle)) continue;
    need_[column] &= ~bit(bundle);
    --progress.columns_left;
    --active_pairs_;
  }
  order_.users[load] |= bit(progress.job);
  ring_.step(progress.consumer, entries_[load]);
  if (progress.columns_left > 0) return;
  active_ &= ~bit(bundle);
  idle_ |= bit(progress.consumer);
}

}  // namespace ziggs
