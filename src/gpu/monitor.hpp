#pragma once

#include <cstdint>
#include <optional>

#include "gpu/device.hpp"

namespace ziggs {

/// Reads a card's sensors through NVML, and sets nothing. A reading is absent if NVML is, or if the card does not give
/// it.
class Monitor {
 public:
  // The bits of `throttle_reasons`, as nvml.h has them.
  static constexpr uint64_t power_cap = 0x4;
  static constexpr uint64_t thermal_slowdown = 0x20 | 0x40;
  static constexpr uint64_t hardware_slowdown = 0x8 | 0x80;

  explicit Monitor(const Device& device);

  [[nodiscard]] std::optional<double> clock_mhz() const;
  /// 0 if there are none, or if they are not known.
  [[nodiscard]] uint64_t throttle_reasons() const;
  /// Since the driver was loaded.
  [[nodiscard]] std::optional<double> energy_mj() const;

 private:
  void* card_ = nullptr;
};

}  // namespace ziggs
