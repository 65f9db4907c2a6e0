// What the sparse softmax follows. The host and the device both include this file.
#pragma once

#include "kernels/records.h"

namespace ziggs {

constexpr int softmax_threads = 256;

/// A thread moves *vectors*: the widest pieces of a block's row that are always aligned.
struct SoftmaxShape {
  int block;
  int element_bytes;

  constexpr int vector_elements() const {
    const int lowest_bit = block & -block;
    return lowest_bit < 16 / element_bytes ? lowest_bit : 16 / element_bytes;
  }
  constexpr int vector_bytes() const { return vector_elements() * element_bytes; }
  /// In one row of one block.
  constexpr int row_vectors() const { return block / vector_elements(); }
  /// What a thread keeps in registers. A query with more than its team can keep is read twice.
  constexpr int held_vectors() const { return vector_bytes() > 4 ? 8 : 16; }

  /// A token mask has a bit set for each dead pair of a block, and each of its rows starts a byte. Mask 0 has none set.
  constexpr u32 mask_row_bytes() const { return (block + 7) / 8; }
  constexpr u64 mask_byte(u32 id, u32 row, u32 column) const {
    return (u64{id} * block + row) * mask_row_bytes() + column / 8;
  }
};

constexpr u32 no_mask_ids = ~0U;

/// A row of blocks of one of the mask's planes. It is not empty.
struct SoftmaxRow {
  u32 item;
  u32 first_block;  // within the item
  u32 blocks;
  u32 head_blocks;    // from one head to the next, where heads share the plane
  u32 first_mask_id;  // or `no_mask_ids`, if every pair of every block is live
};

/// The work of a thread block: some queries, which run on from one SoftmaxRow into the next, and a team for each.
struct alignas(16) SoftmaxGroup {
  u32 first_row;
  u32 first_query;  // within the block
  u32 queries;
  u32 team_log2;
};

struct SoftmaxTensor {
  char* data;
  i64 item_stride;
};

struct SoftmaxParameters {
  SoftmaxTensor in;        // the scores, or for the backward pass the weights
  SoftmaxTensor gradient;  // of the weights
  SoftmaxTensor out;
  const SoftmaxGroup* groups;
  const SoftmaxRow* rows;
  const u32* mask_ids;
  const unsigned char* masks;
  u64 group_count;
  u64 copies;  // of each group: one for each batch item and head that shares its plane
  u32 head_copies;
  /// The scale is `sign * magnitude`, and the magnitude is positive, so minus infinity stays the least score.
  float sign;
  float magnitude;
};

}  // namespace ziggs
