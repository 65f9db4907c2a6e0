// A key is a float as an unsigned integer that compares as top-k ranks it. Keys have no gaps: minus infinity is 0, both
// zeros share one, and every NaN has the one after infinity's.
#pragma once

#include "kernels/records.h"

namespace ziggs {

template <u32 sign, u32 infinity>
struct KeysOf {
  static constexpr u32 zero = infinity;
  static constexpr u32 nan = 2 * infinity + 1;
  /// From a number's key to that of twice the number.
  static constexpr u32 octave = infinity & -infinity;

  static constexpr bool is_nan(u32 bits) { return (bits & (sign - 1)) > infinity; }
  static constexpr u32 key(u32 bits) {
    const u32 magnitude = bits & (sign - 1);
    return is_nan(bits) ? nan : (bits & sign) != 0 ? zero - magnitude : zero + magnitude;
  }
  static constexpr u32 bits(u32 key) { return key >= zero ? key - zero : sign + zero - key; }
};

using FloatKeys = KeysOf<0x80000000, 0x7f800000>;

}  // namespace ziggs
