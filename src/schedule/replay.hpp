#pragma once

#include <cstdint>
#include <vector>

#include "schedule/records.hpp"

namespace ziggs {

/// Sixteen rows of a slot.
struct SlotStrip {
  Place place{};
  uint16_t kept = UINT16_MAX;
  std::span<const uint32_t> order{};  ///< The records' for this kind of load.
};

struct ReplayedStep {
  Entry entry{};  ///< Its payload is the live pieces, even where the records have tile lists.
  uint32_t load = 0;
  std::vector<uint32_t> tile_list;
};

struct ReplayedJob {
  std::vector<SlotStrip> held;
  std::vector<ReplayedStep> steps;
  std::vector<Destination> destinations;
};

struct ReplayedTask {
  std::vector<std::vector<SlotStrip>> loads;
  std::vector<ReplayedJob> jobs;
};

/// Reads a task's pages as the kernel's loaders and consumers do. Throws InputError if they could deadlock, or if a
/// slot could be refilled while it is in use.
ReplayedTask replay_task(const Records& records, PageRange pages);
inline ReplayedTask replay_task(const Records& records, const Stretch& stretch) {
  return replay_task(records, PageRange{static_cast<uint32_t>(stretch.first_page), stretch.pages});
}

}  // namespace ziggs
