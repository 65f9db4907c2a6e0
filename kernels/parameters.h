// The kernels' launch parameters. The host and the device both include this file.
#pragma once

#include "kernels/records.h"

namespace ziggs {

/// The driver's CUtensorMap.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// [batch, heads, tokens, dim] with contiguous rows that are whole 16-byte chunks.
struct Rows {
  char* data;
  i64 item_bytes;
  i64 head_bytes;
  i64 token_bytes;
  u32 tokens;
  u32 dim;

  constexpr char* at(u32 item, u32 head, u32 token) const {
    return data + item * item_bytes + head * head_bytes + token * token_bytes;
  }
};

struct Operand {
  TensorMap map;
  Rows rows;
};

/// The tokens of a batch item that are not padding.
struct Range {
  int begin;
  int end;

  constexpr bool holds(u32 token) const { return static_cast<int>(token) >= begin && static_cast<int>(token) < end; }
  /// A bit for each token of a strip.
  constexpr u32 within(u32 strip) const {
    const auto below = [first = static_cast<int>(strip * 16)](int token) {
      return token <= first ? 0 : token >= first + 16 ? 0xffff : (1U << (token - first)) - 1;
    };
    return below(end) & ~below(begin);
  }
};

/// [batch, heads, `note_strips`]
struct NoteArray {
  Notes* data;
  u32 heads;
  u32 strips;

  constexpr u64 index(u32 item, u32 head, u32 strip) const { return (u64{item} * heads + head) * strips + strip; }
  constexpr Notes& at(u32 item, u32 head, u32 strip) const { return data[index(item, head, strip)]; }
};

/// Hands out the nodes of the work in turn, in the place of lists. Each thread block starts at its own node, and takes
/// a ticket after every task, so the counter ends at 0. It begins there too, unless plan/split.cuh has it skip nodes.
/// A node whose `next` lies past the queue leads there first.
struct WorkQueue {
  u32* counter;  // Null if there are lists.
  u32 nodes;
};

/// What the producers need. The keys' pass of backward holds keys and values, and streams the queries in the place of
/// the keys and the output's gradient in that of the values.
struct Feed {
  Operand held;
  Operand held_values;
  Operand keys;
  Operand values;
  NoteArray notes;
  const Range* streamed_ranges;  // For each batch item, or null.
  const u32* held_order;         // The token in each row, if the shape gathers,
  const u32* streamed_order;     // and in each column.
  const Work* work;
  WorkQueue queue;
  u32 held_unit_strips;
  u32 streamed_unit_strips;
  bool use_tensor_maps;
};

/// Where dense results go.
struct Output {
  Rows out;      // The sums over the values,
  Rows key_out;  // and those over the keys.
  const u32* held_order;
  float* partials;
  const void* bias;    // One for each held row, or null.
  float* log_sum_exp;  // [batch, heads, queries], or null
  u32 heads;
  u32 held_tokens;
  /// The softmax scale's magnitude times log2(e). A masked score must stay minus infinity, so this is always positive,
  /// and the sign or a scale of zero goes into the queries.
  float scale_log2;
  int scale_sign;
  float key_factor;  // What every sum over the keys is multiplied by,
  float factor;      // and every one over the values.
};

/// Attention's options. Only a kernel with the feature reads each, and then its array is there.
struct Options {
  const Range* held_ranges;  // It may be null all the same.
  const float* alibi_slopes;
  const float* sink_logits;
  const u64* seed;
  int query_offset;
  u32 dropout_threshold;
  float kept_factor;
  float product_scale;  // From a product to its score in log2 units, or to the argument of the cap's tanh.
  float cap_log2;
  bool precise;  // Backward takes each step twice, the second time for what rounding took from its changes.
};

/// A query's weight that outweighs all its others. steps/peaks.cuh says why it is set apart.
struct alignas(16) Peak {
  static constexpr u32 no_key = ~0U;

  u32 key;
  float change;  // Its score's gradient, by the estimated centre.
  float slope;   // Of the cap there.
};

/// What the queries' pass of backward needs beside its feed.
struct QueryPass {
  NoteArray estimates;
  Notes* notes;  // What it leaves for the keys' pass, in the layout of the estimates.
  Peak* peaks;   // Sixteen for each strip of notes.
  Rows keys;
  u32 head_group;
  const float* to_log_sum_exp;  // It may be null.
  Rows forward_out;             // Null if the estimates have their centres already.
};

/// [batch, live blocks, block, block]
struct SparseOperand {
  char* data;
  i64 item_elements;
  const u32* listed_pairs;  // In elements from the origin's first block.
  u32 block;
  bool read_once;  // No other slice or batch item reads the same elements.
  float scale;     // SDDMM multiplies by this,
  bool add;        // and may add to what is there.
};

struct ProgramParameters {
  Feed feed;
  Output output;
  SparseOperand sparse;
  Options options;
  QueryPass query_pass;
  const u32* token_masks;
};

struct MergeParameters {
  Output output;
  Options options;
  QueryPass query_pass;
  const Merge* merges;
  u32 count;
  const u32* planned_count;  // If the GPU planned the merges, this takes the place of `count`.
  const u32* sources;        // Null unless the program has several parts.
};

struct NoteParameters {
  QueryPass query_pass;
  const float* log_sum_exp;
  u64 strips;  // Of all heads and items.
};

constexpr int note_threads = 256;
constexpr int sink_threads = 1024;

constexpr int merge_threads = 128;
/// A merging thread owns so many fours of a row's outputs. The time for a few split rows is all latency, which many
/// threads hide. Parts merge every row, and then fewer threads should repeat the work on its statistics.
constexpr int merged_fours(const KernelShape& shape) { return shape.gathers ? 4 : 1; }
constexpr int merge_threads_per_row(const KernelShape& shape) { return shape.sums() / 4 / merged_fours(shape); }

/// Copies between any two layouts, and writes zeros from `from_dim` on. Strides count elements.
struct CopyParameters {
  const void* from;
  void* to;
  i64 from_dim;
  i64 shape[4];
  i64 from_strides[4];
  i64 to_strides[4];
};

}  // namespace ziggs
