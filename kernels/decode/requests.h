// The requests of a paged cache, and what is in range. The host and the device both include this file.
#pragma once

#include "kernels/records.h"

namespace ziggs {

// The bits of DecodeFault.
constexpr int bad_query_offsets = 1;
constexpr int bad_length = 2;
constexpr int bad_selection = 4;
constexpr int bad_page_table = 8;

/// Some of q's tokens.
struct QueryRun {
  u32 first;
  u32 count;
};

struct RequestTables {
  const int* page_table;
  const int* lengths;
  const int* query_offsets;
  u32 count;
  u32 table_width;
  u32 cache_pages;
  u32 page;    // in tokens
  u32 tokens;  // of q

  /// None, if the request's offsets are out of range.
  constexpr QueryRun queries(u32 request) const {
    if (query_offsets == nullptr) return {request * (tokens / count), tokens / count};
    const auto first = static_cast<u32>(query_offsets[request]);
    const auto end = static_cast<u32>(query_offsets[request + 1]);
    return first <= end && end <= tokens ? QueryRun{first, end - first} : QueryRun{};
  }
  constexpr bool has_good_offsets(u32 request) const {
    if (query_offsets == nullptr) return true;
    const int first = query_offsets[request];
    const int end = query_offsets[request + 1];
    return (request != 0 || first == 0) && first <= end && static_cast<u32>(end) <= tokens;
  }

  constexpr bool has_good_length(u32 request) const { return static_cast<u32>(lengths[request]) <= table_width * page; }
  /// 0, if it is out of range.
  constexpr u32 length(u32 request) const { return has_good_length(request) ? lengths[request] : 0; }

  /// Where the cache holds one of the request's pages, or -1 if the table's entry is out of range.
  constexpr int place(u32 request, u32 number) const {
    const int entry = page_table[u64{request} * table_width + number];
    return static_cast<u32>(entry) < cache_pages ? entry : -1;
  }
};

}  // namespace ziggs
