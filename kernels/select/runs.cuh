// A *run* is one thread's neighbouring scores. Threads that read their own from global memory would each take a cycle
// of the L1 for every 16 bytes, so lanes copy their runs together, into a *stage* in shared memory.
#pragma once

#include "kernels/ptx/compare.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/select/scores.cuh"

namespace ziggs {

constexpr u32 vector_scores = 16 / element_bytes;

template <u32 count>
struct Stage {
  static constexpr u32 run_vectors = count / vector_scores;
  static constexpr u32 run_bytes = count * element_bytes;

  u32 address;  // A multiple of `run_bytes` past one of 128.

  __forceinline__ Stage from_run(u32 run) const { return {address + run * run_bytes}; }

  /// Where a byte of the first run lies.
  __forceinline__ u32 in_run(u32 byte) const {
    return run_vectors == swapped_vectors ? swizzle(address) ^ byte : swizzle(address + byte);
  }
  __forceinline__ u32 own_bits(u32 index) const { return load(in_run(index * element_bytes)); }
  __forceinline__ u32 bits(u32 index) const { return load(swizzle(address + index * element_bytes)); }

  /// So many lanes start to copy a run each, from the column `first` on, which may have wrapped below 0. What lies
  /// outside the row becomes the lowest score. `aligned` says that the row is dense, and that a vector starts there.
  template <u32 lanes>
  __forceinline__ void fill(const ScoreRow& row, u32 first, bool aligned) const {
    const u32 lane = threadIdx.x % lanes;
    const char* from = row.data + static_cast<int>(first + lane * vector_scores) * i64{score_bytes};
    const auto inside = [&](u32 column, u32 scores) { return column < row.length && column + scores <= row.length; };
    const auto place = [&](u32 turn) {
      constexpr u32 period = 128 * swapped_vectors;
      const u32 bytes = turn * lanes * 16;
      return swizzle(address + lane * 16 + bytes % period) + bytes / period * period;
    };
    constexpr u32 turn_bytes = lanes * vector_scores * score_bytes;
    if (aligned && inside(first, lanes * count)) {
#pragma unroll
      for (u32 turn = 0; turn < run_vectors; ++turn) copy(place(turn), from + turn * turn_bytes);
      return;
    }
#pragma unroll 1
    for (u32 turn = 0; turn < run_vectors; ++turn) {
      const u32 column = first + (turn * lanes + lane) * vector_scores;
      if (aligned && inside(column, vector_scores)) {
        copy(place(turn), from + turn * turn_bytes);
      } else {
        ptx::store_shared_128(place(turn), one_by_one(row, column));
      }
    }
  }

  __forceinline__ static void wait() {
    ptx::wait_for_copies();
    __syncwarp();
  }

 private:
  /// Vectors change places within groups of so many, by their line of 128 bytes. That puts neighbouring threads' runs
  /// in different banks, and unlike gaps it keeps each copied line whole.
  static constexpr u32 swapped_vectors = run_vectors & -run_vectors;
  static constexpr u32 swizzle(u32 at) { return at ^ (at >> 3 & (swapped_vectors - 1) * 16); }

  __forceinline__ static u32 load(u32 at) {
    return word_scores == 1 ? ptx::load_shared_32(at) : ptx::load_shared_16(at);
  }

  __forceinline__ static void copy(u32 to, const char* from) {
    if constexpr (int8_scores) {
      const uint2 bytes = *reinterpret_cast<const uint2*>(from);
      const auto two = [](u32 four, u32 choice) { return __byte_perm(four, 0, choice) ^ whole_word(int8_to_fp16); };
      ptx::store_shared_128(to,
                            {two(bytes.x, 0x4140), two(bytes.x, 0x4342), two(bytes.y, 0x4140), two(bytes.y, 0x4342)});
    } else {
      ptx::copy_async(to, from);
    }
  }

  __forceinline__ static uint4 one_by_one(const ScoreRow& row, u32 first) {
    const auto score = [&](u32 index) { return first + index < row.length ? row.bits(first + index) : lowest_score; };
    const auto word = [&](u32 index) {
      return word_scores == 1 ? score(index) : score(2 * index) | score(2 * index + 1) << 16;
    };
    if (static_cast<int>(first) < static_cast<int>(row.length)) return {word(0), word(1), word(2), word(3)};
    constexpr u32 lowest = whole_word(lowest_score);
    return {lowest, lowest, lowest, lowest};
  }
};

/// A run in registers. A mask has a bit for each score.
template <int count>
class Run {
 public:
  /// The stage's first.
  __forceinline__ explicit Run(Stage<count> stage) {
#pragma unroll
    for (int index = 0; index < words; index += 4) {
      const uint4 vector = ptx::load_shared_128(stage.in_run(4 * index));
      words_[index] = vector.x, words_[index + 1] = vector.y, words_[index + 2] = vector.z,
      words_[index + 3] = vector.w;
    }
  }

  __forceinline__ u32 highest_key() const {
    u32 highest = words_[0];
#pragma unroll
    for (int index = 1; index < words; ++index) highest = ptx::larger_elements(highest, words_[index]);
    return Keys::key(word_scores == 1 ? highest : ptx::larger_elements(highest, highest >> 16));
  }

  /// How many of a group's scores reach a bound.
  template <class Group>
  __forceinline__ u32 count_from(u32 bound, Group& group) const {
    u32 sum = 0;
    if constexpr (word_scores == 1) {
      // From 2^23 on, a float's low bits count.
      float sums[2]{0x1p23F, -0.0F};
#pragma unroll
      for (int index = 0; index < words; ++index) {
        sums[index % 2] += ptx::not_less(__uint_as_float(words_[index]), __uint_as_float(bound));
      }
      sum = __float_as_uint(sums[0] + sums[1]) - __float_as_uint(0x1p23F);
    } else {
      // Taking off a low half of ones adds 1 to the low half, and takes 1 off the high half.
#pragma unroll
      for (const u32 word : words_) sum -= ptx::halves_not_less(word, bound);
      sum = sum * 0x20001 >> 16;
    }
    return group.sum(sum);
  }

  /// The scores that reach a bound.
  __forceinline__ u32 mask_from(u32 bound) const {
    u32 mask = 0;
    if constexpr (word_scores == 1) {
#pragma unroll
      for (int index = 0; index < words; ++index) {
        if (!(__uint_as_float(words_[index]) < __uint_as_float(bound))) mask |= 1U << index;
      }
    } else {
      u32 sixteens[2]{};
#pragma unroll
      for (int index = 0; index < words; ++index) {
        sixteens[index / 8] |= ptx::halves_not_less(words_[index], bound) & 0x20001U << index % 8 * 2;
      }
      mask = __byte_perm(sixteens[0], sixteens[1], 0x5410) | __byte_perm(sixteens[0], sixteens[1], 0x7632);
    }
    return mask;
  }

  __forceinline__ u32 mask_of_nans() const {
    u32 mask = 0;
#pragma unroll
    for (int index = 0; index < count; ++index) {
      if (Keys::is_nan(words_[index / word_scores] >> index % word_scores * 16)) mask |= 1U << index;
    }
    return mask;
  }

 private:
  static constexpr int words = count / word_scores;

  u32 words_[words];
};

/// Calls `visit` with the position of each set bit, highest first, which takes the fewest instructions.
template <class Visit>
__forceinline__ void for_each_bit_downwards(u32 mask, Visit visit) {
#pragma unroll 1
  while (mask != 0) {
    const u32 position = ptx::highest_bit(mask);
    mask ^= 1U << position;
    visit(position);
  }
}

}  // namespace ziggs
