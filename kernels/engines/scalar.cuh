// The scalar engine: fp32 arithmetic on the CUDA cores. Scores and weights have the tensor cores' layout, so the steps
// serve every engine. Of each 16 elements of a held or an output row, a lane has four neighbours, which it reads at
// once.
#pragma once

#include "kernels/engines/warp.cuh"

namespace ziggs {

template <>
class EngineOn<Cores::scalar> {
 public:
  static constexpr int output_column(int lane, int element) {
    return element / 8 * 16 + lane % 4 * 4 + element / 4 % 2 * 2 + element % 2;
  }

  template <Panels panels, class Left>
  static __forceinline__ void read_held(Left& held, u32 first_strip_address) {
    const u32 lane = ptx::lane();
    const u32 row = (first_strip_address + lane / 4 * panel_row_bytes + lane % 4 * four_bytes) ^ lane / 4 * 16;
#pragma unroll
    for (int half = 0; half < 2 * strips; ++half) {
#pragma unroll
      for (int step = 0; step < panels.dim / 16; ++step) {
        const float4 four = read_four(panels.along(row, step * 4 * four_bytes) + half * 8 * panel_row_bytes);
        held[half / 2][4 * step + half % 2] = {four.x, four.y};
        held[half / 2][4 * step + half % 2 + 2] = {four.z, four.w};
      }
    }
  }

  /// Each lane of a quad takes a quarter of every product, and the quad then deals the sums out.
  template <Panels panels, class Left>
  __forceinline__ void start_scoring(Scores (&scores)[strips], const Left& held, u32 slot, u32 live_keys) const {
#pragma unroll
    for (int first_key = 0; first_key < shape.keys; first_key += 8) {
      float parts[2 * strips][8] = {};
#pragma unroll
      for (int key = 0; key < 8; ++key) {
        if ((live_keys >> (first_key + key) & 1) == 0) continue;
#pragma unroll
        for (int step = 0; step < panels.dim / 16; ++step) {
          const float4 four = read_four(quarter<panels>(slot, quad_lane_, first_key + key, step));
#pragma unroll
          for (int half = 0; half < 2 * strips; ++half) {
            const float2 low = held[half / 2][4 * step + half % 2];
            const float2 high = held[half / 2][4 * step + half % 2 + 2];
            float& part = parts[half][key];
            part = fmaf(high.y, four.w, fmaf(high.x, four.z, fmaf(low.y, four.y, fmaf(low.x, four.x, part))));
          }
        }
      }
#pragma unroll
      for (int half = 0; half < 2 * strips; ++half) {
        deal<4>(parts[half]);
        deal<2>(parts[half]);
        scores[half / 2][first_key / 2 + half % 2 * 2] = parts[half][0];
        scores[half / 2][first_key / 2 + half % 2 * 2 + 1] = parts[half][1];
      }
    }
  }

  template <class Left>
  __forceinline__ void score_alone(Scores (&scores)[strips], const Left& held, u32 slot) const {
    start_scoring<key_panels>(scores, held, slot, ~0U);
  }

  template <Panels panels, int count, class Left>
  __forceinline__ void start_accumulating(float (&outputs)[strips][count], Left& weights, u32 slot,
                                          u32 live_keys) const {
    // Backward has just scored these rows, and the compiler would rather keep them all in registers than read them
    // again.
    const u32 quad_lane = shape.backward() ? ptx::remembered(quad_lane_) : quad_lane_;
#pragma unroll
    for (int key = 0; key < shape.keys; ++key) {
      if ((live_keys >> key & 1) == 0) continue;
      float weight[2 * strips];
#pragma unroll
      for (int half = 0; half < 2 * strips; ++half) {
        const float2 pair = weights[half / 2][key / 8 * 2 + half % 2];
        weight[half] = __shfl_sync(ptx::all_lanes, key % 2 == 0 ? pair.x : pair.y, key % 8 / 2, 4);
      }
#pragma unroll
      for (int step = 0; step < count / 8; ++step) {
        const float4 four = read_four(quarter<panels>(slot, quad_lane, key, step));
#pragma unroll
        for (int half = 0; half < 2 * strips; ++half) {
          float* sums = outputs[half / 2] + 8 * step + half % 2 * 2;
          sums[0] = fmaf(weight[half], four.x, sums[0]);
          sums[1] = fmaf(weight[half], four.y, sums[1]);
          sums[4] = fmaf(weight[half], four.z, sums[4]);
          sums[5] = fmaf(weight[half], four.w, sums[5]);
        }
      }
    }
  }

  template <int pending = 0, class... Results>
  static __forceinline__ void finish(Results&...) {}

 private:
  static constexpr int four_bytes = 4 * element_bytes;

  static __forceinline__ float4 read_four(u32 address) {
    if constexpr (element_bytes == 4) return ptx::load_shared_floats(address);
    const uint2 bits = ptx::load_shared_64(address);
    const auto element = [](u32 low_bits) { return ptx::widen(static_cast<u16>(low_bits)); };
    return {element(bits.x), element(bits.x >> 16), element(bits.y), element(bits.y >> 16)};
  }

  /// The address of the lane's four of the 16 elements of a key at `16 * step`.
  template <Panels panels>
  static __forceinline__ u32 quarter(u32 slot, u32 quad_lane, int key, int step) {
    return panels.along((slot + quad_lane * four_bytes) ^ key % 8 * 16, step * 4 * four_bytes) + key * panel_row_bytes;
  }

  /// Adds up 2 * `kept` parts with the lane `kept` / 2 away. The lower lane keeps the first half.
  template <int kept>
  __forceinline__ void deal(float (&parts)[8]) const {
    const bool upper = (quad_lane_ & kept / 2) != 0;
#pragma unroll
    for (int index = 0; index < kept; ++index) {
      const u32 low = __float_as_uint(parts[index]);
      const u32 high = __float_as_uint(parts[index + kept]);
      parts[index] = __uint_as_float(ptx::select(upper, high, low)) +
                     __uint_as_float(__shfl_xor_sync(ptx::all_lanes, ptx::select(upper, low, high), kept / 2));
    }
  }

  u32 quad_lane_ = ptx::lane() % 4;
};

}  // namespace ziggs
