#include "gpu/shared_bytes.hpp"

#include <map>
#include <mutex>

#include "support/hash.hpp"

namespace ziggs {

std::vector<std::shared_ptr<const std::byte>> share_on_device(const Device& device,
                                                              std::span<const std::span<const std::byte>> parts) {
  using Key = std::pair<const Device*, Digest>;
  static std::mutex mutex;
  static std::map<Key, std::weak_ptr<const std::byte>> known;
  static size_t size_after_sweep = 0;

  std::vector<Key> keys;
  for (const auto part : parts) keys.emplace_back(&device, digest_bytes(part));
  std::vector<std::shared_ptr<const std::byte>> places(parts.size());
  const std::lock_guard lock(mutex);
  if (known.size() > 2 * size_after_sweep) {
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep = known.size();
  }

  // The new parts take one allocation, since there may be one for each batch item.
  std::vector<std::byte> fresh;
  for (size_t at = 0; at < parts.size(); ++at) {
    places[at] = known[keys[at]].lock();
    if (!places[at]) fresh.insert(fresh.end(), parts[at].begin(), parts[at].end());
  }
  const auto buffer = std::make_shared<const DeviceBuffer>(DeviceBuffer::holding(device, fresh));
  const std::byte* next = buffer->data<std::byte>();
  for (size_t at = 0; at < parts.size(); ++at) {
    if (places[at]) continue;
    known[keys[at]] = places[at] = {buffer, next};
    next += parts[at].size();
  }
  return places;
}

}  // namespace ziggs
