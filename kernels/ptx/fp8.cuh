// e4m3 numbers, all of which the wider types hold exactly.
#pragma once

#include "kernels/ptx/math.cuh"

namespace ziggs::ptx {

/// Two e4m3 numbers as two of fp16. It needs sm_89.
__forceinline__ u32 fp8_to_fp16(u16 pair) {
  u32 result;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(result) : "h"(pair));
  return result;
}

__forceinline__ float2 widen_fp8(u16 pair) {
  if constexpr (hopper) {
    const u32 halves = fp8_to_fp16(pair);
    return {widen_fp16(halves), widen_fp16(halves >> 16)};
  } else {
    // fp16 has one more bit of exponent, and a bias that is larger by 8.
    const auto one = [&](u32 bits) {
      return (bits & 0x7f) == 0x7f ? __int_as_float(0x7fffffff)
                                   : 256 * widen_fp16((bits & 0x80) << 8 | (bits & 0x7f) << 7);
    };
    return {one(pair), one(pair >> 8)};
  }
}

/// Two e4m3 numbers in the 16-bit type of the configuration.
__forceinline__ u32 repack_fp8(u16 pair) {
  if constexpr (hopper && fp16) {
    return fp8_to_fp16(pair);
  } else {
    const float2 wide = widen_fp8(pair);
    return pack(wide.x, wide.y);
  }
}

}  // namespace ziggs::ptx
