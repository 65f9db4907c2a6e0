#include "tune/gpu/trial.hpp"

#include <algorithm>

namespace ziggs {
namespace {

/// Long enough that the gaps between bursts count for nothing.
constexpr double burst_us = 5000;
constexpr double most_queued_calls = 256;

}  // namespace

// A fault's error comes back from every later call. Other errors come once.
bool CardTrial::spoiled_card() {
  try {
    const DeviceScope scope(device_);
    return driver().cuCtxSynchronize() != CUDA_SUCCESS;
  } catch (const Error&) {
    return true;
  }
}

Clocks CardTrial::read_clocks() {
  const std::optional<double> mhz = monitor_.clock_mhz();
  if (!mhz) return {};
  Clocks clocks{.mhz = {*mhz}};
  const uint64_t reasons = monitor_.throttle_reasons();
  if ((reasons & Monitor::power_cap) != 0) clocks.throttles.emplace(power_cap);
  if ((reasons & Monitor::thermal_slowdown) != 0) clocks.throttles.emplace("thermal slowdown");
  if ((reasons & Monitor::hardware_slowdown) != 0) clocks.throttles.emplace("hardware slowdown");
  return clocks;
}

std::optional<Energy> CardTrial::energy(double call_us) {
  const DeviceScope scope(device_);
  const auto calls = static_cast<int>(std::clamp(burst_us / call_us, 1.0, most_queued_calls));
  const auto run_calls = [&] {
    for (int call = 0; call < calls; ++call) enqueue();
    check_cuda(driver().cuStreamSynchronize(nullptr), "run a kernel");
    return calls;
  };
  return measure_energy([&] { return monitor_.energy_mj(); }, run_calls);
}

}  // namespace ziggs
