// The warp engine: a warp on its own, by `mma.sync`.
#pragma once

#include "kernels/engines/fragments.cuh"
#include "kernels/ptx/tensor_core.cuh"

namespace ziggs {

template <Cores>
class EngineOn;

template <>
class EngineOn<Cores::warp> {
 public:
  static constexpr int output_column(int lane, int element) { return fragment_column(lane, element); }

  template <Panels panels, class Left>
  static __forceinline__ void read_held(Left& held, u32 first_strip_address) {
    const u32 row = first_strip_address + down_first<panels>(ptx::lane());
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
#pragma unroll
      for (int step = 0; step < panels.dim / 16; ++step) {
        ptx::load_matrices(held[strip] + 4 * step, matrix_address<panels>(row, strip, step));
      }
    }
  }

  template <Panels panels, class Left>
  __forceinline__ void start_scoring(Scores (&scores)[strips], const Left& held, u32 slot, u32 /*live_keys*/) const {
    score_by_steps<panels>(scores, slot, [&](Fragment<1>(&left)[strips], int step) {
#pragma unroll
      for (int pair = 0; pair < 4 * strips; ++pair) left[pair / 4][pair % 4] = held[pair / 4][4 * step + pair % 4];
    });
  }

  /// `fetch(left, step)` gives sixteen columns of the held rows.
  template <Panels panels, class Fetch>
  __forceinline__ void score_by_steps(Scores (&scores)[strips], u32 slot, Fetch fetch) const {
    const u32 row = slot + (keeps_key_row ? key_row_ : across_first<key_panels>(ptx::lane()));
#pragma unroll
    for (int element = 0; element < strips * 8 * shape.key_pieces(); ++element) {
      scores[element % strips][element / strips] = 0;
    }
#pragma unroll
    for (int step = 0; step < panels.dim / 16; ++step) {
      Fragment<1> left[strips];
      fetch(left, step);
#pragma unroll
      for (int piece = 0; piece < shape.key_pieces(); ++piece) {
        u32 keys[4];
        ptx::load_matrices(keys, matrix_address<panels>(row, piece, step));
        multiply(scores, piece, left, 0, keys);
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
    const u32 row = slot + (keeps_value_row ? value_row_ : value_row());
#pragma unroll
    for (int piece = 0; piece < shape.key_pieces(); ++piece) {
      if ((live_keys >> piece & 1) == 0) continue;
#pragma unroll
      for (int step = 0; step < count / 8; ++step) {
        u32 values[4];
        if constexpr (shape.dense_transposed) {
          ptx::load_matrices(values, matrix_address<panels>(row, step, piece));
        } else {
          ptx::load_matrices_transposed(values, matrix_address<panels>(row, piece, step));
        }
        multiply(outputs, step, weights, piece, values);
      }
    }
  }

  template <int pending = 0, class... Results>
  static __forceinline__ void finish(Results&...) {}

 private:
  template <class Result, class Left>
  static __forceinline__ void multiply(Result& sums, int sums_at, const Left& left, int left_at, const u32* right) {
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
      ptx::mma(sums[strip] + 8 * sums_at, left[strip] + 4 * left_at, right);
      ptx::mma(sums[strip] + 8 * sums_at + 4, left[strip] + 4 * left_at, right + 2);
    }
  }

  static __forceinline__ u32 value_row() {
    return shape.dense_transposed ? across_first<value_panels>(ptx::lane()) : down_first<value_panels>(ptx::lane());
  }

  // The compiler would work the lane's rows out again in every step. Only the widest shapes cannot spare a register.
  static constexpr int spare_registers = shape.consumer_registers(hopper) - shape.operand_registers();
  static constexpr bool keeps_key_row = shape.step != StepKind::key_gradients || spare_registers > 32;
  static constexpr bool keeps_value_row = shape.step != StepKind::spmm ? keeps_key_row
                                                                       : shape.warp_strips() * shape.value_dim < 256 &&
                                                                             spare_registers > (shape.listed ? 32 : 16);
  u32 key_row_ = keeps_key_row && shape.head_dim > 0 ? ptx::remembered(across_first<key_panels>(ptx::lane())) : 0;
  u32 value_row_ = keeps_value_row && shape.value_dim > 0 ? ptx::remembered(value_row()) : 0;
};

}  // namespace ziggs
