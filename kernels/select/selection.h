// What the kernels of block and page selection are told. The host and the device both include this file.
//
// Pages are blocks whose summaries are kept in the cache. A request is then a batch item with one block row.
#pragma once

#include "kernels/decode/requests.h"
#include "kernels/select/reach.h"

namespace ziggs {

/// A thread summarises so many neighbouring dims.
constexpr u32 summary_chunk = 8;
constexpr int scoring_warps = 4;
/// A thread block scores so many blocks of keys, for one of these numbers of summaries of queries.
constexpr u32 scored_columns = 32 * scoring_warps;
constexpr u32 scored_block_rows = 16;
constexpr u32 scored_page_rows = 4;
constexpr u32 most_shared_standings = 8192;

struct TokenSource {
  const char* data;
  i64 strides[4];
  u32 tokens;
  bool fp8;
  bool aligned;  // Whether its rows are whole, aligned runs of 16 bytes.
};

struct SelectionParameters {
  TokenSource q;
  TokenSource k;
  RequestTables requests;  // Its count is 0 for blocks.
  ReachRule rule;
  i64 query_offset;
  u32 items;
  u32 kv_heads;
  u32 group;          // of query heads
  u32 sharing_heads;  // 1 or the group
  u32 rows;           // of blocks, for each head
  u32 columns;
  u32 dim;
  u32 parts;  // of a summary: 2 for min_max
  u32 top_k;
  u32 shortlist;  // or 0
  u32 new_tokens;
  u32 sharers;  // The lanes that share the tokens of a summary's chunk: a power of two.
  u32 rankers;  // The thread blocks of a selection's cluster. With over 1, heads share and there is no shortlist.
  float mass;
  float scale;

  float* query_summaries;  // [items, key/value heads, rows, group, width]
  void* key_summaries;     // [items, key/value heads, columns, width] of floats, or the cache's
  float* scores;           // [items, key/value heads, rows, group, columns]
  float* rough_scores;     // The same from 8 bits, for a shortlist.
  u32* standings;          // [selections, columns]
  float* log_sums;         // [selections, sharing heads, 2]
  bool* kept;
  int* selection;
  u32 selection_width;

  constexpr bool paged() const { return requests.count != 0; }
  /// Whether a row's standings fit in shared memory.
  constexpr bool shares_standings() const { return columns <= most_shared_standings; }
  constexpr u32 chunks() const { return (dim + summary_chunk - 1) / summary_chunk; }
  constexpr u32 width() const { return parts * chunks() * summary_chunk; }
  constexpr u64 planes() const { return u64{items} * kv_heads; }
  /// Summaries of queries in a plane.
  constexpr u64 lines() const { return u64{rows} * group; }
  constexpr u64 query_summary_count() const { return planes() * lines(); }
  /// Summaries of keys that a selection makes for itself.
  constexpr u64 block_summary_count() const { return paged() ? 0 : planes() * columns; }
  constexpr u64 selections() const { return query_summary_count() / sharing_heads; }
  /// The warps that make so many summaries.
  constexpr u64 summarising_warps(u64 summaries) const { return (summaries * chunks() * sharers + 31) / 32; }
  /// The most pages of a request that its new tokens can have filled up.
  constexpr u32 new_pages() const { return (new_tokens + requests.page - 1) / requests.page; }

  constexpr u32 key_count(u32 item) const { return paged() ? requests.length(item) : k.tokens; }
  constexpr QueryRun queries(u32 item, u32 row) const {
    if (paged()) return requests.queries(item);
    const auto block = static_cast<u32>(rule.block);
    return {row * block, q.tokens - row * block < block ? q.tokens - row * block : block};
  }
  constexpr QueryRun pooled_queries(u32 item, u32 row) const {
    auto [begin, count] = queries(item, row);
    u32 end = begin + count;
    rule.pool(begin, end);
    return {begin, end - begin};
  }
  constexpr Reach reach(u32 item, u32 row) const {
    const QueryRun run = queries(item, row);
    if (run.count == 0) return {};
    const i64 begin = paged() ? i64{key_count(item)} - run.count : query_offset + run.first;
    return {rule, begin, begin + run.count, (key_count(item) + rule.block - 1) / rule.block};
  }
};

}  // namespace ziggs
