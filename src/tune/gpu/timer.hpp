#pragma once

#include <functional>
#include <vector>

#include "gpu/device.hpp"
#include "tune/race.hpp"
#include "ziggs/plan.hpp"

namespace ziggs {

/// Times work on the default stream, with nothing of it left in the L2.
class ColdTimer {
 public:
  explicit ColdTimer(const Device& device);

  /// The microseconds of each of so many runs.
  [[nodiscard]] std::vector<double> time(const std::function<void()>& work, int runs) const;
  /// The timer must outlive it.
  [[nodiscard]] Prepared trial(std::function<void()> run, std::function<void()> check) const;

 private:
  const Device& device_;
  DeviceBuffer flush_;
};

/// For work that has no rival.
Verdict time_alone(const Device& device, const std::function<void()>& run, const std::function<void()>& check,
                   const Progress& progress);

/// Queues a run of the plan on the default stream, with a workspace of its own.
template <class AnyPlan, class... Arguments>
std::function<void()> runner(const Device& device, AnyPlan plan, const Arguments&... arguments) {
  const auto workspace = std::make_shared<const DeviceBuffer>(device, plan.workspace_bytes(arguments...));
  return [=, plan = std::move(plan)] { plan.run(arguments..., {workspace->data(), workspace->bytes()}, nullptr); };
}

}  // namespace ziggs
