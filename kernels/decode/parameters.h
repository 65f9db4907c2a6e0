// What the decode kernels are told. The host and the device both include this file.
#pragma once

#include "kernels/decode/requests.h"
#include "kernels/parameters.h"

namespace ziggs {

/// A warp holds a *tile* of so many rows, each a head of a query, and takes so many keys in a step.
constexpr u32 decode_side = 16;
constexpr u32 least_split_steps = 8;
constexpr int most_merge_warps = 16;

/// What the registers of a multiprocessor hold.
constexpr int most_decode_warps(const KernelShape& shape) {
  return shape.head_dim + 2 * shape.value_dim <= 384 ? 12 : 8;
}

/// The bytes of one step's keys and values as they arrive. fp8 is then widened into one slot after these.
constexpr int stage_bytes(const KernelShape& shape, bool fp8) {
  return fp8 ? static_cast<int>(decode_side) * (shape.head_dim + shape.value_dim) : shape.slot_bytes();
}
constexpr int decode_smem_bytes(const KernelShape& shape, bool fp8) {
  return shape.slots * stage_bytes(shape, fp8) + (fp8 ? shape.slot_bytes() : 0);
}

struct DecodeParameters {
  Rows q;
  Rows k;  // A page is an item.
  Rows v;
  Rows out;
  RequestTables requests;
  const int* selection;
  const bool* dense;
  u32 selection_width;
  u32 kv_heads;
  u32 group;  // of query heads
  u32 splits;
  u32 split_steps;  // A split has at least so many, if its request does.
  float scale_log2;
  float value_scale;
  float* log_sum_exp;
  int* faults;
  // The splits' partial results.
  float* statistics;  // [tokens, heads, splits, 2]: the reference and the sum
  float* outputs;     // [tokens, heads, splits, value dim], where the sum is not 0
  int* real_tokens;   // The tokens before the padding, or -1 if the query offsets are bad.

  /// With ragged queries, this leaves room for every request's tiles, and needs no sum over the requests.
  constexpr u64 first_tile(u32 request, u32 first_query) const {
    return u64{first_query} * group / decode_side + request;
  }
  constexpr u32 even_tiles() const {
    return (requests.tokens / requests.count * group + decode_side - 1) / decode_side;
  }
  constexpr u64 tiles() const {
    return requests.query_offsets == nullptr ? u64{requests.count} * even_tiles()
                                             : first_tile(requests.count, requests.tokens);
  }
};

}  // namespace ziggs
