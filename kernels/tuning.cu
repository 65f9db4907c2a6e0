// What the tuner needs to make inputs and to compare outputs.
#include "kernels/dropout.h"
#include "kernels/ptx/math.cuh"

namespace ziggs {

/// Standard normal values, by SplitMix64 and Box-Muller.
extern "C" __global__ void fill_normal(ptx::Element* elements, u64 count, u64 seed) {
  for (u64 index = u64{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += u64{gridDim.x} * blockDim.x) {
    const u64 bits = mix_bits((index + (seed << 48) + 1) * 0x9e3779b97f4a7c15);
    const float radius = sqrtf(-2 * logf(((bits & 0xffffff) + 1) * 0x1p-24F));
    ptx::narrow(elements[index], radius * cospif((bits >> 40) * 0x1p-23F));
  }
}

/// Raises `*largest`, the bits of a float, to the largest difference beyond a step of rounding. NaN's bits are above
/// those of any number.
extern "C" __global__ void largest_difference(const ptx::Element* left, const ptx::Element* right, u64 count,
                                              u32* largest) {
  constexpr float relative_step = element_bytes == 4 ? 0x1p-16F : fp16 ? 0x1p-10F : 0x1p-7F;
  u32 bits = 0;
  for (u64 index = u64{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += u64{gridDim.x} * blockDim.x) {
    const float value = ptx::widen(left[index]);
    const float excess = fabsf(value - ptx::widen(right[index])) - relative_step * fabsf(value);
    if (!(excess <= 0)) bits = max(bits, __float_as_uint(excess) & 0x7fffffff);
  }
  bits = __reduce_max_sync(~0U, bits);
  if (threadIdx.x % 32 == 0) atomicMax(largest, bits);
}

}  // namespace ziggs
