#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "ziggs/plan.hpp"

namespace ziggs {

/// The rows and the first keys of a mask that a call uses.
struct MaskWindow {
  int64_t first_query = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  bool crop = false;  ///< Whether it may leave out keys that its queries attend.
  bool operator==(const MaskWindow&) const = default;
};

struct PlanRequest {
  std::string_view operation;  ///< Its name, which also tells the types of plan apart.
  Problem problem;
  int device = cpu_device;
  bool strict = false;
  std::optional<MaskWindow> window;
  bool operator==(const PlanRequest&) const = default;
};

struct ScheduleSizes {
  MaskShape shape;
  int64_t cell_tokens = 1;
  int64_t live_pairs = 0;
  int64_t most_live_cells = 0;  ///< In one batch item.
};

/// A schedule with the plans that calls have needed lately. Threads may share it.
///
/// A model's many masks are often drawn from a few heads, so a mask is kept as planes that all planners share. A
/// schedule with programs is kept whole, since they belong to the whole mask.
class Planner {
 public:
  struct Entry {
    PlanRequest request;
    std::shared_ptr<const void> plan;
    PlanSource source = PlanSource::schedule;
  };

  explicit Planner(Schedule schedule);

  [[nodiscard]] const ScheduleSizes& sizes() const { return sizes_; }
  /// It may have to join the planes, which takes time.
  [[nodiscard]] std::shared_ptr<const Schedule> schedule() const;
  /// The latest first.
  [[nodiscard]] std::list<Entry> entries() const;

  /// A plan that is about to run on `stream`.
  template <class Plan>
  std::shared_ptr<const Plan> plan(const PlanRequest& request, Stream stream) {
    std::shared_ptr<const void> found = find(request);
    if (!found) {
      const auto made = std::make_shared<const Plan>(*part(request.window), request.problem,
                                                     PlanOptions{.strict = request.strict, .device = request.device});
      Entry entry{request, found = made};
      if constexpr (requires { made->source(); }) entry.source = made->source();
      add(std::move(entry));
    }
    keep_if_captured(found, stream);
    return std::static_pointer_cast<const Plan>(found);
  }

 private:
  std::shared_ptr<const void> find(const PlanRequest& request);
  void add(Entry entry);
  [[nodiscard]] std::shared_ptr<const Schedule> part(const std::optional<MaskWindow>& window) const;
  static void keep_if_captured(const std::shared_ptr<const void>& plan, Stream stream);

  ScheduleSizes sizes_;
  std::shared_ptr<const Schedule> whole_;
  std::vector<std::shared_ptr<const Mask>> planes_;
  mutable std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace ziggs
