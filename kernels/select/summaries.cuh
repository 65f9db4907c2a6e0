// Summaries of blocks of tokens, as src/select/summary.hpp defines them. A few lanes share the tokens of each
// chunk of 8 dims. They exchange their results, so a whole warp calls each function, lanes with nothing to do included.
#pragma once

#include "kernels/ptx/fp8.cuh"
#include "kernels/ptx/warp.cuh"
#include "kernels/select/selection.h"

namespace ziggs {

struct alignas(16) ElementChunk {
  ptx::Element elements[summary_chunk];
};

struct Chunk {
  float values[summary_chunk];

  template <class Visit>
  __forceinline__ static void for_each_dim(Visit visit) {
#pragma unroll
    for (u32 dim = 0; dim < summary_chunk; ++dim) visit(dim);
  }

  __forceinline__ static Chunk of(const ElementChunk& narrow) {
    Chunk chunk;
    for_each_dim([&](u32 dim) { chunk.values[dim] = ptx::widen(narrow.elements[dim]); });
    return chunk;
  }

  __forceinline__ static Chunk of_fp8(uint2 bytes) {
    const float2 pairs[]{ptx::widen_fp8(bytes.x), ptx::widen_fp8(bytes.x >> 16), ptx::widen_fp8(bytes.y),
                         ptx::widen_fp8(bytes.y >> 16)};
    return {pairs[0].x, pairs[0].y, pairs[1].x, pairs[1].y, pairs[2].x, pairs[2].y, pairs[3].x, pairs[3].y};
  }
};

/// A lane's part in making summaries. A warp has neighbouring chunks side by side, once for each sharer.
struct ChunkTask {
  u64 summary;
  u32 first_dim;
  u32 sharer;
  bool real;  // The last warp's spare lanes get the first summary, and write nothing.

  __forceinline__ static ChunkTask of(const SelectionParameters& parameters, u64 warp, u64 summaries) {
    const u32 side = 32 / parameters.sharers;
    const u64 chunk = warp * side + (threadIdx.x & (side - 1));
    const u64 summary = chunk / parameters.chunks();
    return {summary < summaries ? summary : 0, static_cast<u32>(chunk % parameters.chunks()) * summary_chunk,
            threadIdx.x % 32 / side, summary < summaries};
  }

  __forceinline__ QueryRun share_of(QueryRun tokens, u32 sharers) const {
    const u32 each = (tokens.count + sharers - 1) / sharers;
    const u32 before = min(sharer * each, tokens.count);
    return {tokens.first + before, real ? min(each, tokens.count - before) : 0};
  }
};

/// One chunk of some tokens of one head. Dims past the last are zeros.
struct ChunkColumn {
  const TokenSource& source;
  u32 item;
  u32 head;
  QueryRun tokens;
  u32 first_dim;
  u32 dims;

  /// Calls `visit(dim, value)`, token by token.
  template <class Visit>
  __forceinline__ void for_each(Visit visit) const {
    const i64* strides = source.strides;
    const auto read_with = [&]<int ahead>(auto read) {
      i64 offset = item * strides[0] + head * strides[1] + tokens.first * strides[2] + first_dim * strides[3];
#pragma unroll(ahead)
      for (u32 token = 0; token < tokens.count; ++token, offset += strides[2]) {
        const Chunk chunk = read(offset);
        Chunk::for_each_dim([&](u32 dim) { visit(dim, chunk.values[dim]); });
      }
    };
    const auto* elements = reinterpret_cast<const ptx::Element*>(source.data);
    if (source.fp8) {
      read_with.template operator()<4>(
          [&](i64 offset) { return Chunk::of_fp8(*reinterpret_cast<const uint2*>(source.data + offset)); });
    } else if (source.aligned && first_dim + summary_chunk <= dims) {
      read_with.template operator()<16 / element_bytes>([&](i64 offset) {
        const ElementChunk narrow = *reinterpret_cast<const ElementChunk*>(elements + offset);
        return Chunk::of(narrow);
      });
    } else {
      read_with.template operator()<1>([&](i64 offset) {
        Chunk chunk;
        Chunk::for_each_dim([&](u32 dim) {
          chunk.values[dim] = first_dim + dim < dims ? ptx::widen(elements[offset + dim * strides[3]]) : 0;
        });
        return chunk;
      });
    }
  }
};

/// Merges the sharers' parts, and writes the chunk of each. `summary` is where the whole one starts.
template <class Element, class Merge>
__forceinline__ void store_summary(const SelectionParameters& parameters, const ChunkTask& task, Element* summary,
                                   Chunk (&parts)[2], Merge merge) {
  Element* to = summary + task.first_dim;
#pragma unroll
  for (u32 part = 0; part < 2; ++part, to += parameters.chunks() * summary_chunk) {
    if (part == parameters.parts) break;
    float* values = parts[part].values;
#pragma unroll 1
    for (u32 bit = 32 / parameters.sharers; bit < 32; bit *= 2) {
      Chunk::for_each_dim(
          [&](u32 dim) { merge(part, values[dim], __shfl_xor_sync(ptx::all_lanes, values[dim], bit)); });
    }
    if (task.real && task.sharer == 0) Chunk::for_each_dim([&](u32 dim) { ptx::narrow(to[dim], values[dim]); });
  }
}

__forceinline__ void summarise_queries(const SelectionParameters& parameters, const ChunkTask& task) {
  const u32 plane = task.summary / parameters.lines();
  const u32 within = task.summary % parameters.lines();
  const u32 item = plane / parameters.kv_heads;
  const QueryRun tokens = parameters.pooled_queries(item, within / parameters.group);
  const ChunkColumn column{parameters.q,
                           parameters.paged() ? 0 : item,
                           plane % parameters.kv_heads * parameters.group + within % parameters.group,
                           task.share_of(tokens, parameters.sharers),
                           task.first_dim,
                           parameters.dim};
  Chunk parts[2]{};
  const float factor = parameters.scale / static_cast<float>(tokens.count);
  column.for_each([&](u32 dim, float value) {
    const float scaled = value * factor;
    const bool second = parameters.parts == 2 && scaled < 0;
    parts[0].values[dim] += second ? 0 : scaled;
    parts[1].values[dim] += second ? scaled : 0;
  });
  store_summary(parameters, task, parameters.query_summaries + task.summary * parameters.width(), parts,
                [](u32, float& sum, float other) { sum += other; });
}

/// `place` is the summary's among those of the keys.
template <class Element>
__forceinline__ void summarise_keys(const SelectionParameters& parameters, const ChunkTask& task, u32 item, u32 head,
                                    QueryRun tokens, u64 place) {
  const ChunkColumn column{parameters.k,   item,          head, task.share_of(tokens, parameters.sharers),
                           task.first_dim, parameters.dim};
  Element* summary = static_cast<Element*>(parameters.key_summaries) + place * parameters.width();
  Chunk parts[2]{};
  if (parameters.parts == 1) {
    const float factor = 1 / static_cast<float>(tokens.count);
    column.for_each([&](u32 dim, float value) { parts[0].values[dim] += value * factor; });
    return store_summary(parameters, task, summary, parts, [](u32, float& sum, float other) { sum += other; });
  }
  // A NaN stays in the maximum, so that its block is kept and attention shows it.
  const auto extend = [](u32 part, float& end, float value) {
    end = part == 1 ? fminf(end, value) : value > end || value != value ? value : end;
  };
  Chunk::for_each_dim([&](u32 dim) { parts[1].values[dim] = -(parts[0].values[dim] = ptx::minus_infinity()); });
  column.for_each([&](u32 dim, float value) {
    extend(0, parts[0].values[dim], value);
    extend(1, parts[1].values[dim], value);
  });
  store_summary(parameters, task, summary, parts, extend);
}

__forceinline__ void summarise_block(const SelectionParameters& parameters, const ChunkTask& task) {
  const u32 plane = task.summary / parameters.columns;
  const auto block = static_cast<u32>(parameters.rule.block);
  const u32 first = task.summary % parameters.columns * block;
  summarise_keys<float>(parameters, task, plane / parameters.kv_heads, plane % parameters.kv_heads,
                        {first, min(parameters.k.tokens - first, block)}, task.summary);
}

/// The task's summary counts [requests, new pages, key/value heads].
__forceinline__ void summarise_page(const SelectionParameters& parameters, ChunkTask task) {
  const RequestTables& requests = parameters.requests;
  const u32 head = task.summary % parameters.kv_heads;
  const u32 request = task.summary / parameters.kv_heads / parameters.new_pages();
  const u32 length = requests.length(request);
  const u32 number = (length - min(parameters.new_tokens, length)) / requests.page +
                     task.summary / parameters.kv_heads % parameters.new_pages();
  const int place = number < length / requests.page ? requests.place(request, number) : -1;
  task.real &= place >= 0;
  summarise_keys<ptx::Element>(parameters, task, max(place, 0), head, {0, requests.page},
                               u64{parameters.kv_heads} * max(place, 0) + head);
}

/// A warp rounds a summary to multiples of its largest magnitude over 127.
__forceinline__ void round_summary(float* summary, u32 width) {
  float step = 0;
  for (u32 dim = threadIdx.x % 32; dim < width; dim += 32) step = fmaxf(step, fabsf(summary[dim]));
  step = ptx::warp_maximum(step) / 127;
  if (step == 0) return;
  for (u32 dim = threadIdx.x % 32; dim < width; dim += 32) summary[dim] = rintf(summary[dim] / step) * step;
}

}  // namespace ziggs
