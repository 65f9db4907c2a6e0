// Dropout's random bits. The host and the device both include this file, so they drop the same weights.
#pragma once

#include "kernels/records.h"

namespace ziggs {

/// The output function of SplitMix64.
constexpr u64 mix_bits(u64 bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

/// The draws of one batch item. Each depends on its pair's positions alone, so every schedule and pass agrees.
struct Draws {
  u32 query_stream;
  u32 key_stream;

  static constexpr Draws of(u64 seed, u32 item) {
    const u64 bits = mix_bits(mix_bits(seed) + (item + u64{1}) * 0x9e3779b97f4a7c15);
    return {static_cast<u32>(bits), static_cast<u32>(bits >> 32)};
  }

  /// A weight is dropped if this is below the dropout's share of 2^32.
  constexpr u32 at(u32 head, u32 position, u32 key) const {
    const u64 product = u64{query_stream + head * 0xc2b2ae3d + position * 0x9e3779b1} * (key_stream + key * 0x85ebca77);
    return (static_cast<u32>(product >> 32) ^ static_cast<u32>(product)) * 0x27d4eb2f;
  }
};

constexpr u32 dropout_threshold(float dropout) { return static_cast<u32>(static_cast<double>(dropout) * 0x1p32); }

}  // namespace ziggs
