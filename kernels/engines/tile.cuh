// The tile engine: a warpgroup in step, by `wgmma`, with one strip for each warp.
#pragma once

#include "kernels/engines/warp.cuh"

namespace ziggs {

/// A consumer's held rows, in shared memory of its own.
template <Panels panels>
struct Parked {
  u32 address;
};

template <>
class EngineOn<Cores::tile> {
  using Warp = EngineOn<Cores::warp>;

 public:
  static constexpr int output_column(int lane, int element) { return fragment_column(lane, element); }

  template <Panels panels, class Left>
  static __forceinline__ void read_held(Left& held, u32 first_strip_address) {
    Warp::read_held<panels>(held, first_strip_address);
  }

  template <Panels panels, class Left>
  static __forceinline__ void start_scoring(Scores (&scores)[strips], const Left& held, u32 slot, u32 /*live_keys*/) {
    const u64 keys = ptx::describe_panels(slot, panels.panel_bytes());
    ptx::wgmma_fence();
    ptx::wgmma<shape.keys, false, false>(scores[0], left(held, 0), keys + panels.offset / 16);
#pragma unroll
    for (int step = 1; step < panels.dim / 16; ++step) {
      ptx::wgmma<shape.keys, true, false>(scores[0], left(held, step), keys + panels.along(0, step * 32) / 16);
    }
    ptx::wgmma_commit();
  }

  template <class Left>
  static __forceinline__ void score_alone(Scores (&scores)[strips], const Left& held, u32 slot) {
    Warp().score_alone(scores, held, slot);
  }
  template <Panels panels>
  static __forceinline__ void score_alone(Scores (&scores)[strips], const Parked<panels>& held, u32 slot) {
    const u32 row = held.address + threadIdx.x / 32 % 4 * strip_bytes + down_first<panels>(ptx::lane());
    Warp().score_by_steps<key_panels>(
        scores, slot, [&](auto& left, int step) { ptx::load_matrices(left[0], matrix_address<panels>(row, 0, step)); });
  }

  template <Panels panels, int count, class Left>
  static __forceinline__ void start_accumulating(float (&outputs)[strips][count], Left& weights, u32 slot,
                                                 u32 /*live_keys*/) {
    constexpr int piece_bytes = shape.dense_transposed ? 32 : strip_bytes;
    const u64 values = ptx::describe_panels(slot, panels.panel_bytes()) + panels.offset / 16;
    ptx::pin(outputs[0]);
    ptx::pin(weights[0]);
    ptx::wgmma_fence();
#pragma unroll
    for (int piece = 0; piece < shape.key_pieces(); ++piece) {
      accumulate_from<panels, 0, count / 8 * 16>(outputs[0], weights[0] + 4 * piece, values + piece * piece_bytes / 16);
    }
    ptx::wgmma_commit();
  }

  template <int pending = 0, class... Results>
  static __forceinline__ void finish(Results&... results) {
    ptx::wgmma_wait<pending>();
    (ptx::pin(results[0]), ...);
  }

 private:
  template <class Left>
  static __forceinline__ const u32* left(const Left& held, int step) {
    return held[0] + 4 * step;
  }
  template <Panels panels>
  static __forceinline__ u64 left(const Parked<panels>& held, int step) {
    return ptx::describe_panels(held.address, panels.panel_bytes()) + panels.along(0, step * 32) / 16;
  }

  /// Covers the columns with instructions that each start on a multiple of 64.
  template <Panels panels, int first, int end>
  static __forceinline__ void accumulate_from(float* outputs, const u32* weights, u64 values) {
    constexpr int rest = end - first;
    constexpr int columns = rest >= 128 ? 128 : rest >= 64 ? 64 : rest;
    constexpr int offset = shape.dense_transposed ? first * panel_row_bytes : first / 64 * panels.panel_bytes();
    if constexpr (rest > 0) {
      ptx::wgmma<columns, true, !shape.dense_transposed>(outputs + first / 2, weights, values + offset / 16);
      accumulate_from<panels, first + columns, end>(outputs, weights, values);
    }
  }
};

}  // namespace ziggs
