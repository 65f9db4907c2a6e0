#include "schedule/order.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "schedule/episode.hpp"
#include "support/math.hpp"

namespace ziggs {
namespace {

uint64_t low_bits(size_t count) { return count >= 64 ? ~uint64_t{0} : bit(count) - 1; }

/// Appends load `index` of those that `columns` fill, if there is one, for whichever of `jobs` need it.
bool append_load(Order& order, const Demand& demand, std::span<const uint32_t> columns, size_t index, size_t width,
                 uint64_t jobs) {
  if (index * width >= columns.size()) return false;
  uint64_t users = 0;
  for (size_t at = index * width; at < (index + 1) * width; ++at) {
    order.columns.push_back(at < columns.size() ? columns[at] : no_column);
    if (at < columns.size()) users |= demand.users[columns[at]];
  }
  order.users.push_back(users & jobs);
  return true;
}

bool obeys_ring(const Order& order, const Costs& costs) {
  const size_t loads = order.users.size();
  std::vector<int64_t> positions;
  std::vector<uint64_t> jobs_of(costs.consumers);
  uint64_t started = 0;
  uint64_t replaced = 0;
  int64_t entries = 0;
  size_t next = 0;
  for (size_t load = 0; load <= loads; ++load) {
    for (int held = 0; next < order.jobs.size() && order.jobs[next].start == load; ++next, ++held) {
      if (held % costs.jobs_per_slot == 0) ++entries;
      for (size_t earlier = 0; earlier < load; ++earlier) {
        if (has_bit(order.users[earlier], next) && positions[earlier] < entries - costs.slots) return false;
      }
      if (order.jobs[next].consumer >= jobs_of.size()) return false;
      replaced |= std::exchange(jobs_of[order.jobs[next].consumer], bit(next));
      started |= bit(next);
    }
    if (load == loads) break;
    const uint64_t users = order.users[load];
    if ((users & started) == 0 || (users & replaced) != 0 || (users & ~low_bits(order.jobs.size())) != 0) return false;
    positions.push_back(entries++);
  }
  return next == order.jobs.size();
}

/// Each load must also give each of its users something new, and hold only columns that one of them needs.
bool serves(const Order& order, const Demand& demand, size_t width) {
  std::vector<uint64_t> need = demand.users;
  for (size_t load = 0; load < order.users.size(); ++load) {
    uint64_t bundles = 0;
    for_each_bit(order.users[load], [&](int job) { bundles |= bit(order.jobs[job].bundle); });
    uint64_t served = 0;
    for (const uint32_t column : std::span(order.columns).subspan(load * width, width)) {
      if (column == no_column) continue;
      if (column >= need.size() || (need[column] & bundles) == 0) return false;
      served |= need[column] & bundles;
      need[column] &= ~bundles;
    }
    if (served != bundles) return false;
  }
  return std::ranges::all_of(need, [](uint64_t users) { return users == 0; });
}

}  // namespace

Order plain_order(const Demand& demand, std::span<const uint32_t> positions, const Costs& costs, bool shared) {
  std::vector<uint32_t> ascending(positions.size());
  std::ranges::iota(ascending, 0);
  std::ranges::sort(ascending, {}, [&](uint32_t column) { return positions[column]; });

  Order order;
  for (uint32_t first = 0; first < demand.bundles; first += costs.consumers) {
    const uint32_t end = std::min(first + costs.consumers, demand.bundles);
    std::vector<uint64_t> sharers;
    for (uint32_t bundle = first; bundle < end; ++bundle) {
      order.jobs.push_back({bundle, bundle - first, static_cast<uint32_t>(order.users.size())});
      if (!shared || bundle == first) sharers.push_back(0);
      sharers.back() |= bit(bundle);
    }
    std::vector<std::vector<uint32_t>> columns(sharers.size());
    for (size_t set = 0; set < sharers.size(); ++set) {
      std::ranges::copy_if(ascending, std::back_inserter(columns[set]),
                           [&](uint32_t column) { return (demand.users[column] & sharers[set]) != 0; });
    }
    bool more = true;
    for (size_t turn = 0; std::exchange(more, false); ++turn) {
      for (size_t set = 0; set < sharers.size(); ++set) {
        more |= append_load(order, demand, columns[set], turn, costs.columns_per_load, sharers[set]);
      }
    }
  }
  return order;
}

Order greedy_order(const Demand& demand, const Costs& costs) {
  Episode episode(demand, costs);
  while (!episode.done()) episode.apply(episode.greedy_action());
  return episode.order();
}

bool is_valid(const Order& order, const Demand& demand, const Costs& costs) {
  if (order.jobs.size() != demand.bundles || order.columns.size() != order.users.size() * costs.columns_per_load) {
    return false;
  }
  uint64_t bundles = 0;
  for (const OrderedJob& job : order.jobs) bundles |= job.bundle < demand.bundles ? bit(job.bundle) : 0;
  return bundles == low_bits(demand.bundles) && obeys_ring(order, costs) &&
         serves(order, demand, costs.columns_per_load);
}

}  // namespace ziggs
