// Scalar arithmetic, and conversions to and from the 16-bit type of the configuration.
#pragma once

#include "config.h"
#include "kernels/records.h"

namespace ziggs::ptx {

constexpr float log2_e = 1.4426950408889634F;

__forceinline__ float minus_infinity() { return __int_as_float(0xff800000); }

__forceinline__ float exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__forceinline__ float log2(float x) {
  float result;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__forceinline__ float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

/// `tanh.approx` is off by 2^-11, which a cap would magnify.
__forceinline__ float tanh(float x) {
  return element_bytes == 4 ? tanhf(x) : fmaf(-2, reciprocal(1 + exp2(2 * log2_e * x)), 1);
}

/// Rounds two values to the 16-bit type.
__forceinline__ u32 pack(float low, float high) {
  u32 result;
  asm("cvt.rn." ZIGGS_ELEMENT "x2.f32 %0, %1, %2;" : "=r"(result) : "f"(high), "f"(low));
  return result;
}

/// Rounds two values to E4M3, and clamps them to its range. It needs sm_89.
__forceinline__ u16 pack_fp8(float low, float high) {
  u16 result;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(result) : "f"(high), "f"(low));
  return result;
}

__forceinline__ float widen_fp16(u16 element) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(element));
  return result;
}

__forceinline__ float widen(u16 element) { return fp16 ? widen_fp16(element) : __uint_as_float(u32{element} << 16); }

template <int bytes>
struct Storage {
  using Type = u16;
};
template <>
struct Storage<4> {
  using Type = float;
};
/// An element of the configuration's dtype.
using Element = Storage<element_bytes>::Type;

__forceinline__ float widen(float element) { return element; }

__forceinline__ float2 widen_pair(const u16* elements) {
  const u32 bits = *reinterpret_cast<const u32*>(elements);
  return {widen(static_cast<u16>(bits)), widen(static_cast<u16>(bits >> 16))};
}
__forceinline__ float2 widen_pair(const float* elements) { return *reinterpret_cast<const float2*>(elements); }

__forceinline__ void narrow(u16& element, float value) { element = pack(value, 0); }
__forceinline__ void narrow(float& element, float value) { element = value; }

}  // namespace ziggs::ptx
