#pragma once

#include <memory>
#include <span>
#include <vector>

#include "gpu/device.hpp"

namespace ziggs {

/// Returns where each part lies on the device. A part that an earlier call brought there, and that someone still holds,
/// is not copied again.
std::vector<std::shared_ptr<const std::byte>> share_on_device(const Device& device,
                                                              std::span<const std::span<const std::byte>> parts);

}  // namespace ziggs
