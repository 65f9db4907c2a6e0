#include "support/hash.hpp"

#include <format>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ziggs {

std::string Digest::hex() const { return std::format("{:016x}{:016x}", high, low); }

Digest digest_bytes(std::span<const std::byte> bytes, Digest previous) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(bytes.data(), bytes.size(), previous.high ^ previous.low);
  return {hash.high64, hash.low64};
}

Digest digest_pieces(const std::function<std::string()>& next_piece) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (std::string piece; !(piece = next_piece()).empty();) XXH3_128bits_update(&state, piece.data(), piece.size());
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return {hash.high64, hash.low64};
}

}  // namespace ziggs
