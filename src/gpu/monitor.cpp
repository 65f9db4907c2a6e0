#include "gpu/monitor.hpp"

#include <array>

namespace ziggs {
namespace {

constexpr int nvml_success = 0;
constexpr int nvml_clock_sm = 1;

/// The build needs no nvml.h, so the types are spelled out: its enums are ints, and a device is a pointer.
struct Nvml {
  SharedLibrary library{{"libnvidia-ml.so.1"}, "Reading sensors needs NVML."};

  template <class... Arguments>
  using Function = int(Arguments...);

  Function<>* start = library.find<Function<>>("nvmlInit_v2");
  Function<const char*, void**>* find_card =
      library.find<Function<const char*, void**>>("nvmlDeviceGetHandleByPciBusId_v2");
  Function<void*, int, unsigned*>* clock = library.find<Function<void*, int, unsigned*>>("nvmlDeviceGetClockInfo");
  using Counter = Function<void*, unsigned long long*>;
  Counter* reasons = library.find<Counter>("nvmlDeviceGetCurrentClocksEventReasons");
  Counter* energy = library.find<Counter>("nvmlDeviceGetTotalEnergyConsumption");
};

const Nvml& nvml() {
  static const Nvml instance;
  return instance;
}

}  // namespace

// NVML numbers the cards in its own way, and ignores CUDA_VISIBLE_DEVICES.
Monitor::Monitor(const Device& device) {
  try {
    const DeviceScope scope(device);
    CUdevice handle = 0;
    std::array<char, 32> bus_id{};
    check_cuda(driver().cuCtxGetDevice(&handle), "find the device");
    check_cuda(driver().cuDeviceGetPCIBusId(bus_id.data(), bus_id.size(), handle), "find the device's bus");
    if (nvml().start() != nvml_success || nvml().find_card(bus_id.data(), &card_) != nvml_success) card_ = nullptr;
  } catch (const Error&) {
    // The tuner works without sensors, and its report says that it had none.
  }
}

std::optional<double> Monitor::clock_mhz() const {
  unsigned mhz = 0;
  if (card_ == nullptr || nvml().clock(card_, nvml_clock_sm, &mhz) != nvml_success) return std::nullopt;
  return mhz;
}

uint64_t Monitor::throttle_reasons() const {
  unsigned long long reasons = 0;
  return card_ != nullptr && nvml().reasons(card_, &reasons) == nvml_success ? reasons : 0;
}

std::optional<double> Monitor::energy_mj() const {
  unsigned long long mj = 0;
  if (card_ == nullptr || nvml().energy(card_, &mj) != nvml_success) return std::nullopt;
  return static_cast<double>(mj);
}

}  // namespace ziggs
