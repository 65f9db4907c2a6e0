// Quantises and lifts the tokens for a product with packed weights. A thread block takes a token, and a thread takes
// whole groups of its columns. The configuration gives the `group` and the weights' type, and its dtype is that of x.
#include "kernels/ptx/math.cuh"
#include "kernels/ptx/warp.cuh"
#include "kernels/weights/parameters.h"

namespace ziggs::packed {

constexpr WindowOrder order{group};
constexpr bool quantised = weight_bytes == 1;
constexpr u32 infinity_bits = 0x7f800000;

/// So many words, aligned as well as they are in an array of their like.
template <u32 count>
struct alignas(count % 4 == 0   ? 16
               : count % 2 == 0 ? 8
                                : 4) Words {
  u32 at[count];
};

constexpr u32 group_words = group * element_bytes / 4;
constexpr u32 held_groups = lift_held_bytes / 4 / group_words;
using Group = Words<group_words>;

__forceinline__ Group load_group(const LiftParameters& lift, u32 index) {
  const char* token = lift.x + blockIdx.x * lift.token_stride * element_bytes;
  if (lift.aligned && (index + 1) * group <= lift.columns) return reinterpret_cast<const Group*>(token)[index];
  Group result{};
  if (index * group >= lift.columns) return result;
#pragma unroll
  for (u32 within = 0; within < group; ++within) {
    if (const u32 column = index * group + within; column < lift.columns) {
      const char* element = token + column * lift.column_stride * element_bytes;
      const u32 bits =
          element_bytes == 4 ? *reinterpret_cast<const u32*>(element) : *reinterpret_cast<const u16*>(element);
      result.at[within * element_bytes / 4] |= bits << within * element_bytes % 4 * 8;
    }
  }
  return result;
}

__forceinline__ float element_of(const Group& inputs, u32 column) {
  if constexpr (element_bytes == 4) return __uint_as_float(inputs.at[column]);
  return ptx::widen(static_cast<u16>(inputs.at[column / 2] >> column % 2 * 16));
}

/// The bits of magnitudes order as the magnitudes do, with NaN above infinity. 16-bit ones go two to a word.
__forceinline__ u32 larger_magnitudes(u32 largest, const Group& inputs) {
#pragma unroll
  for (const u32 word : inputs.at) {
    largest = element_bytes == 4 ? max(largest, word & 0x7fffffff) : __vmaxu2(largest, word & 0x7fff7fff);
  }
  return largest;
}

__forceinline__ float largest_of_block(u32 own) {
  __shared__ u32 of_warps[max_lift_threads / 32];
  if constexpr (element_bytes == 2) own = __float_as_uint(ptx::widen(static_cast<u16>(max(own >> 16, own & 0xffff))));
  of_warps[threadIdx.x / 32] = __reduce_max_sync(ptx::all_lanes, own);
  __syncthreads();
  const u32 lane = threadIdx.x % 32;
  return __uint_as_float(__reduce_max_sync(ptx::all_lanes, lane < blockDim.x / 32 ? of_warps[lane] : 0));
}

/// The rule of `quantise_row`, to the bit.
__forceinline__ float scale_for(float largest) {
  constexpr float limit = integer_sums ? 127 : 448;
  if (__float_as_uint(largest) >= infinity_bits) return __uint_as_float(infinity_bits | 1 << 22);
  const float nearest = __fdiv_rn(largest, limit);
  const float scale = nearest < 0x1p-126F ? __fdiv_ru(largest, limit) : nearest;
  return scale > 0 ? scale : 1;
}

/// Divides as IEEE does, by one correction of the product with the reciprocal. A small scale has no finite reciprocal,
/// so it and the values are first magnified by a power of two.
struct Divider {
  float magnifier;
  float scale;
  float reciprocal;

  explicit __forceinline__ Divider(float by)
      : magnifier(by < 0x1p-60F ? 0x1p64F : 1), scale(by * magnifier), reciprocal(__frcp_rn(scale)) {}

  __forceinline__ float operator()(float value) const {
    const float magnified = __fmul_rn(value, magnifier);
    const float estimate = __fmul_rn(magnified, reciprocal);
    return fmaf(fmaf(-estimate, scale, magnified), reciprocal, estimate);
  }
};

/// Two neighbouring inputs in the weights' type, in the low bits. Windows are made of such pairs.
__forceinline__ u32 pair_of(const Group& inputs, u32 pair, const Divider& divide) {
  if constexpr (!quantised) {
    return inputs.at[pair];
  } else {
    const float low = divide(element_of(inputs, 2 * pair));
    const float high = divide(element_of(inputs, 2 * pair + 1));
    if constexpr (integer_sums) {
      // Adding this leaves the nearest integer in the lowest bits.
      constexpr float rounder = 0x1.8p23F;
      return __byte_perm(__float_as_uint(low + rounder), __float_as_uint(high + rounder), 0x40);
    } else {
      return ptx::pack_fp8(low, high);
    }
  }
}

template <u32 count, class WindowOf>
__forceinline__ void store_windows(const Rows& to, u32 index, const u32* pairs, WindowOf window_of) {
  if constexpr (count > 0) {
    if (to.data == nullptr) return;
    Words<count * weight_bytes> words;
#pragma unroll
    for (u32 window = 0; window < count; ++window) {
      const u32* first = pairs + window_of(window);
      if constexpr (quantised) {
        words.at[window] = __byte_perm(first[0], first[1], 0x5410);
      } else {
        words.at[2 * window] = first[0];
        words.at[2 * window + 1] = first[1];
      }
    }
    reinterpret_cast<decltype(words)*>(to.at(0, 0, blockIdx.x))[index] = words;
  }
}

__forceinline__ void lift_group(const LiftParameters& lift, u32 index, const Group& inputs, const Divider& divide) {
  u32 pairs[group / 2];
#pragma unroll
  for (u32 pair = 0; pair < group / 2; ++pair) pairs[pair] = pair_of(inputs, pair, divide);
  store_windows<order.plain()>(lift.plain, index, pairs, [](u32 at) { return WindowOrder{group}.plain_window(at); });
  store_windows<order.extra()>(lift.extra, index, pairs, [](u32 at) { return WindowOrder{group}.extra_window(at); });
}

extern "C" __global__ void __launch_bounds__(max_lift_threads) lift_tokens(const LiftParameters lift) {
  // In this order, the product may read the weights and x before it waits for this launch.
  ptx::wait_for_prior_launch();
  ptx::start_dependent_launch();
  if (blockIdx.x == 0) {
    for (u32 index = threadIdx.x; index < lift.arrival_count; index += blockDim.x) lift.arrivals[index] = 0;
  }

  Group held[held_groups];
#pragma unroll
  for (u32 turn = 0; turn < held_groups; ++turn) held[turn] = load_group(lift, threadIdx.x + turn * blockDim.x);
  const u32 first_unheld = threadIdx.x + held_groups * blockDim.x;

  float scale = 1;
  if constexpr (quantised) {
    u32 largest = 0;
#pragma unroll
    for (const Group& inputs : held) largest = larger_magnitudes(largest, inputs);
#pragma unroll 1
    for (u32 index = first_unheld; index < lift.groups; index += blockDim.x) {
      largest = larger_magnitudes(largest, load_group(lift, index));
    }
    scale = scale_for(largest_of_block(largest));
    if (threadIdx.x == 0) lift.scales[blockIdx.x] = scale;
  }

  const Divider divide(scale);
#pragma unroll
  for (u32 turn = 0; turn < held_groups; ++turn) {
    if (const u32 index = threadIdx.x + turn * blockDim.x; index < lift.groups) {
      lift_group(lift, index, held[turn], divide);
    }
  }
#pragma unroll 1
  for (u32 index = first_unheld; index < lift.groups; index += blockDim.x) {
    lift_group(lift, index, load_group(lift, index), divide);
  }
}

}  // namespace ziggs::packed
