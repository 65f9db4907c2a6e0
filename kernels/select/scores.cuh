// Rows of scores, and a lane's run of them. config.h gives `int8_scores`. Those are held as fp16 numbers in the same
// order, so the rest of top-k knows only floats.
#pragma once

#include "kernels/ptx/compare.cuh"
#include "kernels/ptx/warp.cuh"
#include "kernels/select/keys.cuh"
#include "kernels/select/parameters.h"

namespace ziggs {

constexpr int score_bytes = int8_scores ? 1 : element_bytes;
constexpr int word_scores = 4 / element_bytes;
using Keys = KeysOf<1U << (8 * element_bytes - 1), word_scores == 1 ? 0x7f800000 : fp16 ? 0x7c00 : 0x7f80>;

/// Flipping these bits takes -128 to 1024.0, and 127 to 1279.0.
constexpr u32 int8_to_fp16 = 0x6480;
constexpr u32 lowest_score = int8_scores ? int8_to_fp16 ^ 0x80 : Keys::bits(0);

constexpr u32 whole_word(u32 bits) { return word_scores == 1 ? bits : bits * 0x10001; }
/// What a word of scores is compared with, to find those that have at least this key. It is not NaN's.
constexpr u32 bound_of(u32 key) { return whole_word(Keys::bits(key)); }

__forceinline__ u32 load_score(const char* scores, i64 index) {
  if constexpr (score_bytes == 1) return reinterpret_cast<const unsigned char*>(scores)[index] ^ int8_to_fp16;
  if constexpr (score_bytes == 2) return reinterpret_cast<const u16*>(scores)[index];
  return reinterpret_cast<const u32*>(scores)[index];
}

__forceinline__ void store_result(const TopkResults& out, u64 at, u32 bits, int index) {
  out.indices.set(at, index);
  if (out.values == nullptr) return;
  if constexpr (score_bytes == 1) out.values[at] = static_cast<char>(bits ^ int8_to_fp16);
  if constexpr (score_bytes == 2) reinterpret_cast<u16*>(out.values)[at] = bits;
  if constexpr (score_bytes == 4) reinterpret_cast<u32*>(out.values)[at] = bits;
}

struct ScoreRow {
  const char* data;
  i64 stride;
  u32 length;

  __forceinline__ ScoreRow(const TopkParameters& parameters, u32 row) : stride(parameters.strides[3]) {
    const auto& [middle, inner] = parameters.inner_rows;
    const i64* strides = parameters.strides;
    i64 offset = row * strides[2];
    if (inner != 0) [[unlikely]] {
      offset = row / inner / middle * strides[0] + row / inner % middle * strides[1] + row % inner * strides[2];
    }
    data = parameters.scores + offset * score_bytes;
    length = parameters.columns;
    if (parameters.lengths.data != nullptr) length = max(min(parameters.lengths.get(row), i64{length}), i64{0});
  }

  __forceinline__ u32 bits(u32 column) const { return load_score(data, column * stride); }
  __forceinline__ u32 key(u32 column) const { return Keys::key(bits(column)); }
  /// Runs that start so many scores before the row are aligned.
  __forceinline__ u32 skew() const { return stride == 1 ? reinterpret_cast<u64>(data) % 16 / score_bytes : 0; }
};

/// What one group of threads selects from, and where its results go.
struct Slice {
  const TopkParameters& parameters;
  u32 task;
  u32 first_column;
  ScoreRow row;

  __forceinline__ Slice(const TopkParameters& given, u32 number, bool may_be_part)
      : parameters(given),
        task(number),
        first_column(may_be_part ? number % given.slices * given.slice_columns : 0),
        row(given, may_be_part ? number / given.slices : number) {
    if (!may_be_part) return;
    const u32 skipped = min(first_column, row.length);
    row.data += skipped * row.stride * score_bytes;
    row.length = min(row.length - skipped, given.slice_columns);
  }

  __forceinline__ int index_of(u32 column) const {
    if (parameters.origins == nullptr) return static_cast<int>(first_column + column);
    return parameters.origins[u64{task} * parameters.columns + column];
  }
  __forceinline__ void store(u32 at, u32 bits, int index) const {
    store_result(parameters.out, u64{task} * parameters.k + at, bits, index);
  }
};

/// Neighbouring scores in one lane's registers. A mask has a bit for each.
template <int count>
class Run {
 public:
  static constexpr int vector_bytes = (count * score_bytes | 16) & -(count * score_bytes | 16);

  /// What lies outside the row becomes minus infinity. `first` may have wrapped below 0.
  __forceinline__ void load(const ScoreRow& row, u32 first) {
    const char* from = row.data + i64{static_cast<int>(first)} * score_bytes;
    const bool aligned = row.stride == 1 && reinterpret_cast<u64>(from) % vector_bytes == 0;
    if (aligned && lies_in(row, first)) return load_vectors(from);
#pragma unroll
    for (u32& word : words_) word = bound_of(0);
    if (static_cast<int>(first) >= static_cast<int>(row.length)) return;
    from = row.data + static_cast<int>(first) * row.stride * score_bytes;
#pragma unroll
    for (int index = 0; index < count; ++index, from += row.stride * score_bytes) {
      if (first + index >= row.length) continue;
      u32& word = words_[index / word_scores];
      const u32 bits = load_score(from, 0);
      word = word_scores == 1 ? bits : __byte_perm(word, bits, index % 2 == 0 ? 0x3254 : 0x5410);
    }
  }

  /// Of the run that starts at `first`, the scores before a column.
  __forceinline__ static u32 mask_before(u32 column, u32 first) {
    return __funnelshift_lc(~0U, 0, max(static_cast<int>(column - first), 0));
  }

  __forceinline__ u32 highest_key() const {
    u32 highest = words_[0];
#pragma unroll
    for (int index = 1; index < words; ++index) highest = ptx::larger_elements(highest, words_[index]);
    return Keys::key(word_scores == 1 ? highest : ptx::larger_elements(highest, highest >> 16));
  }

  /// How many scores reach a bound, in a form that `counted` reads once the threads have added theirs up.
  __forceinline__ u32 count_from(u32 bound) const {
    if constexpr (word_scores == 1) {
      // From 2^23 on, a float's low bits count.
      float sums[2]{0x1p23F, -0.0F};
#pragma unroll
      for (int index = 0; index < words; ++index) {
        sums[words > 8 ? index % 2 : 0] += ptx::not_less(__uint_as_float(words_[index]), __uint_as_float(bound));
      }
      return __float_as_uint(sums[0] + sums[1]);
    } else {
      // Taking off a low half of ones adds 1 to the low half, and takes 1 off the high half.
      u32 sum = 0;
#pragma unroll
      for (const u32 word : words_) sum -= ptx::halves_not_less(word, bound);
      return sum * 0x20001;
    }
  }
  __forceinline__ static u32 counted(u32 sum) { return word_scores == 1 ? sum & 0xffff : sum >> 16; }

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

  /// Writes the word that holds each of the mask's scores.
  __forceinline__ void list_words(u32* to, u32 mask) const {
#pragma unroll
    for (int index = 0; index < count; ++index) {
      if ((mask >> index & 1) != 0) *to++ = words_[index / word_scores];
    }
  }

 private:
  static constexpr int words = count / word_scores;

  __forceinline__ static bool lies_in(const ScoreRow& row, u32 first) {
    return first < row.length && first + count <= row.length;
  }

  __forceinline__ void load_vectors(const char* from) {
    struct alignas(vector_bytes) Vector {
      u32 words[vector_bytes / 4];
    };
#pragma unroll
    for (int index = 0; index < count * score_bytes / vector_bytes; ++index) {
      const Vector vector = reinterpret_cast<const Vector*>(from)[index];
#pragma unroll
      for (int word = 0; word < vector_bytes / 4; ++word) {
        const int at = index * vector_bytes / 4 + word;
        if constexpr (int8_scores) {
          words_[2 * at] = __byte_perm(vector.words[word], 0, 0x4140) ^ whole_word(int8_to_fp16);
          words_[2 * at + 1] = __byte_perm(vector.words[word], 0, 0x4342) ^ whole_word(int8_to_fp16);
        } else {
          words_[at] = vector.words[word];
        }
      }
    }
  }

  u32 words_[words];
};

/// Writes `first` plus the position of each set bit, lowest first.
template <class Column>
__forceinline__ void list_columns(Column* to, u32 mask, u32 first) {
#pragma unroll 1
  for (mask = __brev(mask); mask != 0; ++to) {
    const u32 position = __clz(static_cast<int>(mask));
    *to = first + position;
    mask ^= 0x80000000U >> position;
  }
}

}  // namespace ziggs
