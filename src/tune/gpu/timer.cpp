#include "tune/gpu/timer.hpp"

#include <memory>

namespace ziggs {
namespace {

/// Several times any card's L2. Filling it also lasts long enough for the host to queue the work behind it.
constexpr size_t flush_bytes = size_t{256} << 20;

using Event = std::unique_ptr<CUevent_st, decltype(Driver::cuEventDestroy)>;

Event make_event() {
  CUevent event = nullptr;
  check_cuda(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event");
  return {event, driver().cuEventDestroy};
}

void record(const Event& event) { check_cuda(driver().cuEventRecord(event.get(), nullptr), "record an event"); }

class ColdTrial : public Trial {
 public:
  ColdTrial(const ColdTimer& timer, std::function<void()> run, std::function<void()> check)
      : timer_(timer), run_(std::move(run)), check_(std::move(check)) {}

  void check() override { check_(); }
  std::vector<double> time(int runs) override { return timer_.time(run_, runs); }

 private:
  const ColdTimer& timer_;
  std::function<void()> run_;
  std::function<void()> check_;
};

}  // namespace

ColdTimer::ColdTimer(const Device& device) : device_(device), flush_(device, flush_bytes) {}

std::vector<double> ColdTimer::time(const std::function<void()>& work, int runs) const {
  const DeviceScope scope(device_);
  std::vector<std::pair<Event, Event>> spans;
  spans.reserve(runs);
  for (int run = 0; run < runs; ++run) spans.emplace_back(make_event(), make_event());
  for (const auto& [start, end] : spans) {
    flush_.fill(0);
    record(start);
    work();
    record(end);
  }
  check_cuda(driver().cuStreamSynchronize(nullptr), "run a kernel");
  std::vector<double> microseconds;
  for (const auto& [start, end] : spans) {
    float milliseconds = 0;
    check_cuda(driver().cuEventElapsedTime(&milliseconds, start.get(), end.get()), "read an event");
    microseconds.push_back(1e3 * milliseconds);
  }
  return microseconds;
}

Prepared ColdTimer::trial(std::function<void()> run, std::function<void()> check) const {
  return {.trial = std::make_unique<ColdTrial>(*this, std::move(run), std::move(check))};
}

Verdict time_alone(const Device& device, const std::function<void()>& run, const std::function<void()>& check,
                   const Progress& progress) {
  const ColdTimer timer(device);
  return race({{"the default", [&] { return timer.trial(run, check); }}}, progress);
}

}  // namespace ziggs
