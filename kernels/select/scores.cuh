// Rows of scores. config.h gives `int8_scores`. Those are held as fp16 numbers in the same
// order, so the rest of top-k knows only floats.
#pragma once

#include "config.h"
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

  /// What it has of so many columns from `first` on.
  __forceinline__ ScoreRow part(u32 first, u32 columns) const {
    ScoreRow result = *this;
    const u32 skipped = min(first, length);
    result.data += skipped * stride * score_bytes;
    result.length = min(length - skipped, columns);
    return result;
  }

  __forceinline__ u32 bits(u32 column) const { return load_score(data, column * stride); }
  __forceinline__ u32 key(u32 column) const { return Keys::key(bits(column)); }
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
    if (may_be_part) row = row.part(first_column, given.slice_columns);
  }

  __forceinline__ int index_of(u32 column) const {
    if (parameters.origins == nullptr) return static_cast<int>(first_column + column);
    return parameters.origins[u64{task} * parameters.columns + column];
  }
  /// Where its own results start.
  __forceinline__ TopkResults results() const {
    const auto& [values, indices] = parameters.out;
    const u64 first = u64{task} * parameters.k;
    return {values == nullptr ? nullptr : values + first * score_bytes,
            {static_cast<int*>(indices.data) + (indices.wide ? 2 * first : first), indices.wide}};
  }
  __forceinline__ void store(u32 at, u32 bits, int index) const {
    store_result(parameters.out, u64{task} * parameters.k + at, bits, index);
  }
};

}  // namespace ziggs
