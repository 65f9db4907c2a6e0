#include "tune/sensors.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "tune/samples.hpp"

namespace ziggs {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double clock_tolerance = 0.03;
/// Two steps of the slowest counters, which move every 100 ms.
constexpr double least_window_s = 0.18;
constexpr double counter_patience_s = 1;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

/// The counter is right only at the moments when it moves, so the window runs from one of those to another.
std::optional<double> watch_watts(const std::function<std::optional<double>()>& read_mj) {
  const auto start = Clock::now();
  std::optional<double> last_mj = read_mj();
  std::optional<double> opening_mj;
  auto opened = start;
  while (last_mj && seconds_since(start) < counter_patience_s) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::optional<double> now_mj = read_mj();
    if (now_mj > last_mj && !opening_mj) {
      opening_mj = now_mj;
      opened = Clock::now();
    } else if (now_mj > last_mj && seconds_since(opened) >= least_window_s) {
      return (*now_mj - *opening_mj) / 1e3 / seconds_since(opened);
    }
    last_mj = now_mj;
  }
  return std::nullopt;
}

}  // namespace

void Clocks::add(const Clocks& more) {
  mhz.insert(mhz.end(), more.mhz.begin(), more.mhz.end());
  throttles.insert(more.throttles.begin(), more.throttles.end());
}

bool are_disturbed(const std::vector<Clocks>& candidates) {
  std::vector<double> medians;
  for (const Clocks& clocks : candidates) {
    if (clocks.throttles.size() > clocks.throttles.count(power_cap)) return true;
    if (!clocks.mhz.empty()) medians.push_back(median_of(clocks.mhz));
  }
  return !medians.empty() && std::ranges::max(medians) > (1 + clock_tolerance) * std::ranges::min(medians);
}

std::optional<Energy> measure_energy(const std::function<std::optional<double>()>& read_mj,
                                     const std::function<int()>& run_calls) {
  std::optional<double> watts;
  std::atomic<bool> done = false;
  const std::jthread watcher([&] {
    watts = watch_watts(read_mj);
    done = true;
  });
  const auto start = Clock::now();
  double calls = 0;
  do {
    calls += run_calls();
  } while (!done);
  if (!watts) return std::nullopt;
  return Energy{*watts * 1e3 * seconds_since(start) / calls, *watts};
}

}  // namespace ziggs
