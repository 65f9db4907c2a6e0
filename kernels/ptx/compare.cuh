// Comparisons of words that hold one fp32 or two 16-bit floats of the configuration's dtype. None flushes a subnormal.
#pragma once

#include "kernels/ptx/math.cuh"

namespace ziggs::ptx {

/// The larger of each element, or NaN if either is.
__forceinline__ u32 larger_elements(u32 left, u32 right) {
  u32 result;
  if constexpr (element_bytes == 4) {
    asm("max.NaN.f32 %0, %1, %2;" : "=r"(result) : "r"(left), "r"(right));
  } else {
    asm("max.NaN." ZIGGS_ELEMENT "x2 %0, %1, %2;" : "=r"(result) : "r"(left), "r"(right));
  }
  return result;
}

/// 1 unless `left` is less than `right`, and then 0.
__forceinline__ float not_less(float left, float right) {
  float result;
  asm("set.geu.f32.f32 %0, %1, %2;" : "=f"(result) : "f"(left), "f"(right));
  return result;
}

/// Sets every bit of each half in which `left` is not less than `right`.
__forceinline__ u32 halves_not_less(u32 left, u32 right) {
  if constexpr (fp16 || hopper) {
    u32 result;
    asm("set.geu.u32." ZIGGS_ELEMENT "x2 %0, %1, %2;" : "=r"(result) : "r"(left), "r"(right));
    return result;
  } else {
    const auto half = [&](int shift) { return widen(u16(left >> shift)) < widen(u16(right >> shift)) ? 0 : 0xffffU; };
    return half(0) | half(16) << 16;
  }
}

}  // namespace ziggs::ptx
