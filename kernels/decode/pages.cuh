// Walks a split's share of the selected pages, 16 keys a step, and copies them into a warp's ring of stages. config.h
// gives `fp8_pages`.
#pragma once

#include "kernels/decode/parameters.h"
#include "kernels/pipeline/panels.cuh"
#include "kernels/ptx/fp8.cuh"
#include "kernels/ptx/memory.cuh"

namespace ziggs {

/// The position of a step's first key, when no step is left.
constexpr int no_step = -1;

class PageWalk {
 public:
  /// No query of the warp sees a key from `horizon` on.
  __forceinline__ PageWalk(const DecodeParameters& parameters, u32 request, u32 kv_head, u32 split, int horizon)
      : parameters_(parameters), request_(request), kv_head_(kv_head), horizon_(horizon) {
    const RequestTables& requests = parameters.requests;
    const u32 length = requests.length(request);
    pages_ = (length + requests.page - 1) / requests.page;
    faults_ = requests.has_good_length(request) ? 0 : bad_length;
    u32 steps = (length + decode_side - 1) / decode_side;
    if (faults_ == 0 && parameters.selection != nullptr &&
        (parameters.dense == nullptr || !parameters.dense[request])) {
      selection_ = parameters.selection + (u64{request} * parameters.kv_heads + kv_head) * parameters.selection_width;
      steps = parameters.selection_width * (requests.page / decode_side);
    }
    const u32 splits = min(parameters.splits, max(steps / parameters.split_steps, 1U));
    next_ = u64{steps} * min(split, splits) / splits;
    end_ = u64{steps} * min(split + 1, splits) / splits;
  }

  /// Starts the next step's copies as one group, and returns the position of its first key.
  __forceinline__ int fetch(u32 stage) {
    while (waiting_ == 0 && next_ < end_) look_up();
    int position = no_step;
    if (waiting_ != 0) {
      const int from = __ffs(static_cast<int>(waiting_)) - 1;
      waiting_ &= waiting_ - 1;
      position = __shfl_sync(ptx::all_lanes, position_, from);
      const u32 place = __shfl_sync(ptx::all_lanes, place_, from);
      const u32 token = static_cast<u32>(position) % parameters_.requests.page;
      copy<key_panels>(stage, parameters_.k, place, token, horizon_ - position);
      copy<value_panels>(stage, parameters_.v, place, token, horizon_ - position);
    }
    ptx::commit_copies();
    return position;
  }

  /// Widens a stage of fp8 into a slot. A lane reads only what it copied itself.
  __forceinline__ static void widen(u32 stage, u32 slot) {
    widen<key_panels>(stage, slot);
    widen<value_panels>(stage, slot);
  }

  __forceinline__ int faults() const { return __reduce_or_sync(ptx::all_lanes, faults_); }

 private:
  /// Each lane finds one of the next 32 steps.
  __forceinline__ void look_up() {
    const RequestTables& requests = parameters_.requests;
    const u32 step = next_ + threadIdx.x;
    const u32 page_steps = requests.page / decode_side;
    next_ += 32;
    int number = -1;
    if (step < end_) number = selection_ != nullptr ? selection_[step / page_steps] : step / page_steps;
    const bool held = static_cast<u32>(number) < pages_;
    place_ = held ? requests.place(request_, number) : -1;
    if (number != -1 && place_ < 0) faults_ |= held ? bad_page_table : bad_selection;
    position_ = number * requests.page + step % page_steps * decode_side;
    waiting_ = __ballot_sync(ptx::all_lanes, place_ >= 0 && position_ < horizon_);
  }

  /// Calls `visit(row, chunk)` for the lane's 16-byte chunks of a step's keys or values, as the cache has them.
  template <Panels panels, class Visit>
  __forceinline__ static void for_each_chunk(Visit visit) {
    constexpr u32 chunks = panels.dim / (fp8_pages ? 16 : 8);
    // Wide rows leave no registers for all the offsets that the compiler would work out up front.
    const u32 lane = (shape.head_dim + shape.value_dim > 256 ? ptx::lane() : threadIdx.x) % 32;
#pragma unroll
    for (u32 first = 0; first < decode_side * chunks; first += 32) {
      if constexpr (32 % chunks == 0 && chunks > 1) {
        visit(first / chunks + lane / chunks, lane % chunks);
      } else if (first + lane < decode_side * chunks) {
        visit((first + lane) / chunks, (first + lane) % chunks);
      }
    }
  }

  template <Panels panels>
  __forceinline__ static u32 in_slot(u32 row, u32 chunk) {
    return panels.offset + chunk / 8 * panels.panel_bytes() + panels.swizzled(row, chunk % 8);
  }
  template <Panels panels>
  __forceinline__ static u32 in_stage(u32 row, u32 chunk) {
    if constexpr (!fp8_pages) return in_slot<panels>(row, chunk);
    return (panels.offset == 0 ? 0 : decode_side * shape.head_dim) + row * panels.dim + chunk * 16;
  }

  /// Rows past the horizon become zeros, since a masked score does not stop 0 x NaN.
  template <Panels panels>
  __forceinline__ void copy(u32 stage, const Rows& rows, u32 place, u32 token, u32 live_rows) const {
    const char* from = rows.at(place, kv_head_, token);
    for_each_chunk<panels>([&](u32 row, u32 chunk) {
      ptx::copy_async(stage + in_stage<panels>(row, chunk), from + row * rows.token_bytes + chunk * 16,
                      row < live_rows);
    });
  }

  template <Panels panels>
  __forceinline__ static void widen(u32 stage, u32 slot) {
    const auto eight = [](u32 low, u32 high) {
      return uint4{ptx::repack_fp8(low), ptx::repack_fp8(low >> 16), ptx::repack_fp8(high),
                   ptx::repack_fp8(high >> 16)};
    };
    for_each_chunk<panels>([&](u32 row, u32 chunk) {
      const uint4 bytes = ptx::load_shared_128(stage + in_stage<panels>(row, chunk));
      // Lanes in odd panels take their halves in the other order, and so other banks.
      const u32 odd = chunk / 4 % 2;
      const uint4 ordered = odd != 0 ? uint4{bytes.z, bytes.w, bytes.x, bytes.y} : bytes;
      ptx::store_shared_128(slot + in_slot<panels>(row, 2 * chunk + odd), eight(ordered.x, ordered.y));
      ptx::store_shared_128(slot + in_slot<panels>(row, 2 * chunk + 1 - odd), eight(ordered.z, ordered.w));
    });
  }

  const DecodeParameters& parameters_;
  const int* selection_ = nullptr;
  u32 request_;
  u32 kv_head_;
  int horizon_;
  u32 pages_;
  u32 next_;
  u32 end_;
  u32 waiting_ = 0;  // The lanes whose steps are still to be fetched.
  // Of this lane's step.
  int position_ = 0;
  int place_ = 0;
  u32 faults_;
};

}  // namespace ziggs
