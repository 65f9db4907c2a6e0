#include "python/planner.hpp"

#include <algorithm>
#include <set>

#include "gpu/driver.hpp"
#include "mask/algebra.hpp"
#include "mask/stored.hpp"
#include "python/interned.hpp"

namespace ziggs {
namespace {

/// Every length that is cropped to has a plan of its own, so their number needs a bound.
constexpr size_t most_plans = 256;

std::vector<std::shared_ptr<const Mask>> shared_planes(const Mask& mask) {
  std::vector<std::shared_ptr<const Mask>> planes(mask.shape().planes());
  // Within a mask, equal planes have equal strip ids, which are much cheaper to compare.
  std::map<Digest, std::shared_ptr<const Mask>> seen;
  for (int64_t index = 0; index < std::ssize(planes); ++index) {
    std::shared_ptr<const Mask>& shared = seen[digest(mask.strip_ids(index))];
    if (!shared) {
      const Mask plane = plane_of(mask, index);
      shared = Interned<const Mask>::find_or_make(digest(encode_mask(plane)), plane);
    }
    planes[index] = shared;
  }
  return planes;
}

}  // namespace

Planner::Planner(Schedule schedule)
    : sizes_{schedule.mask.shape(), schedule.cell_tokens, schedule.mask.live_pairs(),
             most_live_cells(schedule.mask, schedule.cell_tokens)} {
  if (schedule.programs.empty()) {
    planes_ = shared_planes(schedule.mask);
  } else {
    whole_ = std::make_shared<const Schedule>(std::move(schedule));
  }
}

std::shared_ptr<const Schedule> Planner::schedule() const {
  if (whole_) return whole_;
  std::vector<Mask> planes;
  planes.reserve(planes_.size());
  for (const auto& plane : planes_) planes.push_back(*plane);
  return std::make_shared<const Schedule>(Schedule{join_planes(sizes_.shape, planes), sizes_.cell_tokens});
}

std::list<Planner::Entry> Planner::entries() const {
  const std::lock_guard lock(mutex_);
  return entries_;
}

std::shared_ptr<const void> Planner::find(const PlanRequest& request) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(entries_, request, &Entry::request);
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->plan;
}

void Planner::add(Entry entry) {
  // Destroying a plan waits for its device, which other threads should not have to.
  std::list<Entry> dropped;
  const std::lock_guard lock(mutex_);
  entries_.push_front(std::move(entry));
  if (entries_.size() > most_plans) dropped.splice(dropped.end(), entries_, std::prev(entries_.end()));
}

std::shared_ptr<const Schedule> Planner::part(const std::optional<MaskWindow>& window) const {
  if (!window) return schedule();
  const auto [first, queries, keys, crop] = *window;
  const Mask mask = schedule()->mask;
  const int64_t all_keys = mask.shape().keys;
  const Mask rows = window_of(mask, {first, first + queries}, {0, all_keys});
  Schedule result{.mask = rows.cropped(queries, keys)};
  if (!crop && result.mask.live_pairs() != rows.live_pairs()) {
    refuse("k has ", keys, " keys, but these queries attend later ones of the schedule's ", all_keys,
           ". Pass crop=True to do without them.");
  }
  return std::make_shared<const Schedule>(std::move(result));
}

/// Nothing tells when a CUDA graph is destroyed, so a plan that one captured stays for the life of the process.
void Planner::keep_if_captured(const std::shared_ptr<const void>& plan, Stream stream) {
  if (stream == nullptr) return;
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  // A stream that cannot be asked, such as one of a context that is not current, is taken to be capturing.
  if (driver().cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS && status == CU_STREAM_CAPTURE_STATUS_NONE) return;
  static std::mutex mutex;
  static auto& captured = *new std::set<std::shared_ptr<const void>>;
  const std::lock_guard lock(mutex);
  captured.insert(plan);
}

}  // namespace ziggs
