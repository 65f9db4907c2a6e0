// The records that the kernels follow. The host and the device both include this file.
//
// A task is a sequence of fixed-size pages. A page holds, in this order:
//   - the number of its loads (16 bits), and the offset of each consumer's entries (16 bits each);
//   - a LoadRecord for each load;
//   - the lists that loads and entries point to;
//   - each consumer's entries, which end with a turn.
// Offsets count bytes from the start of the page. Records are never stored in files, so they may change freely.
#pragma once

#include "kernels/shape.h"

namespace ziggs {

using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;

constexpr int entry_offsets_offset = 2;
constexpr int loads_offset(const KernelShape& shape) {
  return (entry_offsets_offset + 2 * shape.consumers + 3) / 4 * 4;
}

/// Where some rows start: a strip of 16 tokens, and a head from the origin's on. Padding lies past the end of the
/// tensor.
struct Place {
  u32 bits;

  static constexpr Place at(u32 head, u32 strip) { return {head << 24 | strip}; }
  constexpr u32 head() const { return bits >> 24; }
  constexpr u32 strip() const { return bits & 0xffffff; }
};

/// What fills one slot. Its list holds a Place for each unit. In a dirty load, 16 bits for each piece follow, which are
/// clear for the keys that must be zeroed.
struct LoadRecord {
  u32 bits;

  static constexpr LoadRecord of(u32 list_offset, u32 units, bool held, bool dirty, u32 releases) {
    return {list_offset | units << 12 | u32{held} << 18 | u32{dirty} << 19 | releases << 20};
  }
  constexpr u32 list_offset() const { return bits & 0xfff; }
  constexpr u32 units() const { return bits >> 12 & 63; }
  constexpr bool held() const { return (bits >> 18 & 1) != 0; }
  constexpr bool dirty() const { return (bits >> 19 & 1) != 0; }
  /// How many times a warp releases the slot.
  constexpr u32 releases() const { return bits >> 20; }
};

/// More than any load's releases.
constexpr u32 release_limit = 512;

enum class EntryKind : u32 {
  step,   // Multiply by a streamed load. The payload has 8 bits for each strip, set for its live pieces.
  hold,   // Begin a job, and take its rows from a held load. The payload is the job's position in the slot.
  store,  // Write the job's result. The payload is the offset of a Destination for each strip.
  turn,   // Go to the next page.
};

// With a sparse operand, a step's payload is instead the offset of a *tile list*, which has a word for each piece of
// each strip: where the piece starts, in sixteens of elements from the origin's first block, or `no_piece`.
// SpMM holds no rows, and fetches its tiles `tiles_ahead` steps early. So a consumer's first hold in a task has that
// many lists, and each step has the list of the step that many later, in whichever job. Other payloads are 0.
// If the shape is `listed`, each step has a token mask and its own list, whose first word for a strip says where
// the places of the strip's live pairs start in an array. They go by element, and then by lane.
constexpr u32 no_piece = ~0U;

/// One instruction to a consumer.
struct alignas(8) Entry {
  u32 control;
  u32 payload;

  static constexpr u32 max_token_masks = (1U << 21) - 1;

  static constexpr Entry of(EntryKind kind, int load, u32 payload, bool masked = false, u32 token_mask = 0) {
    return {static_cast<u32>(kind) | u32{masked} << 2 | token_mask << 3 | static_cast<u32>(load) << 24, payload};
  }
  constexpr EntryKind kind() const { return static_cast<EntryKind>(control & 3); }
  /// Whether any pair of the step is dead.
  constexpr bool masked() const { return (control & 4) != 0; }
  /// One more than the index of the step's token mask, or 0 if its live pieces are all full.
  constexpr u32 token_mask() const { return control >> 3 & max_token_masks; }
  /// From the page's first load. A job that uses what is still resident may reach back into earlier pages.
  constexpr int load() const { return static_cast<int>(control) >> 24; }
};

/// A token mask is [strip][word][lane], with a bit for each score that the lane accumulates.
constexpr int token_mask_words(const KernelShape& shape) { return shape.strips() * shape.mask_words() * 32; }
/// The tensor cores' accumulator layout: the row and the column of a lane's element within its strip.
constexpr int fragment_row(int lane, int element) { return lane / 4 + element / 2 % 2 * 8; }
constexpr int fragment_column(int lane, int element) { return element / 4 * 8 + lane % 4 * 2 + element % 2; }

constexpr u32 no_partial = ~0U;

struct alignas(8) Destination {
  Place place;
  u32 partial;  // Where a split row's result waits for the merge, counted from the origin's first.
};

/// A partial result is one strip's unnormalised sums, and then two statistics of each row.
constexpr int partial_floats(const KernelShape& shape) { return 16 * (shape.sums() + 2); }

/// What the backward pass knows of a strip of queries. A pair's weight is factor * exp2(score - offset), in log2 units,
/// and its score's gradient is that weight times (the weight's gradient - centre).
struct alignas(16) Notes {
  float offsets[16];  // Infinite for a query that has no key.
  float centres[16];
  float factors[16];  // 1, but for the rounding of the offset, which shows only in fp32.

  /// The four columns that a lane has of a piece lie together.
  static constexpr u32 index(u32 row) { return row % 8 / 2 * 4 + row / 8 * 2 + row % 2; }
};
static_assert(sizeof(Notes) == notes_bytes);

/// The strips of notes for each head. Loads that are padded read past the queries' end.
constexpr u32 note_strips(u32 queries) { return (queries + 127) / 128 * 8 + 8; }

/// What ties a task to the tensors.
struct alignas(16) Origin {
  u32 item;
  u32 first_head;
  u32 streamed_head;
  u32 first_partial;
  u32 first_element;  // of the slice of the value dim
  u64 first_block;    // of the pool, within the item's sparse operand
};
static_assert(sizeof(Origin) == origin_bytes);

constexpr u32 no_item = ~0U;

/// A task's pages, and the next node of the list.
struct alignas(16) Stretch {
  u64 first_page;  // Its number, which a GPU's plan turns into its address.
  u32 pages;
  u32 next;
};

/// A node of a thread block's list of tasks. Block b starts at node b, so 0 ends a list.
struct Work {
  Origin origin;
  Stretch stretch;
};

/// The partial results of one strip, in the order that they are summed.
struct Merge {
  u32 item;
  u32 head;
  u32 strip;
  u32 first_partial;
  u32 partials;
  u32 first_element;
  /// Only with several parts, where each row has its own results. A list holds [partials][16] rows from here on,
  /// counted from the first of `first_partial`, and then `no_partial`.
  u32 first_source;
};

}  // namespace ziggs
