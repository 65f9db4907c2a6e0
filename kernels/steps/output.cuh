// Writes dense results, for the consumers and the merge alike. Results stream past the L2, which the operands need.
#pragma once

#include "kernels/engines/engine.cuh"
#include "kernels/pipeline/loads.cuh"

namespace ziggs {

/// A row with no key gives zeros.
__forceinline__ float normaliser(float sum) { return sum == 0 ? 0 : ptx::reciprocal(sum); }

/// One strip's partial result: [16] rows of the sums over the values and then the keys, and [16] pairs of statistics.
struct Partial {
  float* data;

  __forceinline__ Partial(const Output& output, u32 index)
      : data(output.partials + u64{index} * partial_floats(shape)) {}
  __forceinline__ float* outputs(u32 row) const { return data + row * shape.sums(); }
  __forceinline__ float2& statistics(u32 row) const { return reinterpret_cast<float2*>(outputs(16))[row]; }

  template <int count>
  __forceinline__ void store(const float (&sums)[count], int first_column) const {
    const u32 lane = ptx::lane();
    float* to = outputs(fragment_row(lane, 0)) + first_column + Engine::output_column(lane, 0);
#pragma unroll
    for (int element = 0; element + 1 < count; element += 2) {
      const int offset = fragment_row(0, element) * shape.sums() + Engine::output_column(0, element);
      *reinterpret_cast<float2*>(to + offset) = {sums[element], sums[element + 1]};
    }
  }
};

/// What turns a row's sums into its results.
struct Finish {
  float factor = 1;
  float bias = 0;

  __forceinline__ float operator()(float sum) const { return shape.attends() ? sum * factor : sum + bias; }
};

__forceinline__ Finish finish_with_bias(const Output& output, u32 row) {
  if (output.bias == nullptr || row >= output.held_tokens) return {};
  return {.bias = ptx::widen(static_cast<const ptx::Element*>(output.bias)[row])};
}

/// A held row in the tensors.
struct RowAt {
  u32 item;
  u32 head;
  u32 token;

  /// In a contiguous [batch, heads, tokens].
  __forceinline__ u64 index(const Output& output) const {
    return (u64{item} * output.heads + head) * output.held_tokens + token;
  }
};

/// Ends a query's softmax. Of all who share the query, in any slice, one `leads` and writes the log-sum-exp.
__forceinline__ Finish finish_softmax(const Output& output, const Options& options, RowAt query, float reference,
                                      float sum, bool leads) {
  constexpr float ln_2 = 0.6931471805599453F;
  float share = shape.features.dropout ? output.factor : 1;
  float scale = output.scale_log2;
  if constexpr (shape.features.sinks) {
    const Range real = real_tokens(options.held_ranges, query.item);
    if (real.holds(query.token)) {
      const float sink = options.sink_logits[query.head] * ptx::log2_e;
      const float lead = fmaf(reference, scale, -sink);
      const float lesser = ptx::exp2(-fabsf(lead));
      sum = lead >= 0 ? sum + lesser : fmaf(sum, lesser, 1);
      if (lead < 0) share *= lesser, reference = sink, scale = 1;
    }
  }
  if (leads && output.log_sum_exp != nullptr) {
    output.log_sum_exp[query.index(output)] =
        sum == 0 ? ptx::minus_infinity() : fmaf(reference, scale, ptx::log2(sum)) * ln_2;
  }
  return {.factor = share * normaliser(sum)};
}

/// Where one of a warp's strips goes, with the token of each of the lane's two rows and what finishes it.
struct StripResult {
  Destination destination;
  u32 tokens[2];
  Finish finish[2];

  static __forceinline__ StripResult at(const Output& output, Destination destination) {
    const auto token = [&](int half) {
      return token_at(output.held_order, destination.place.strip(), fragment_row(ptx::lane(), 2 * half));
    };
    return {destination, {token(0), token(1)}};
  }

  /// The lane's pair in one eighth of a row.
  template <int count>
  __forceinline__ u32 pair(const float (&sums)[count], int eighth, int half) const {
    if (eighth >= count / 4) return 0;
    const float* at = sums + 4 * eighth + 2 * half;
    return ptx::pack(finish[half](at[0]), finish[half](at[1]));
  }
};

__forceinline__ void store_four(char* to, float4 four) {
  if constexpr (element_bytes == 4) return __stcs(reinterpret_cast<float4*>(to), four);
  __stcs(reinterpret_cast<uint2*>(to), {ptx::pack(four.x, four.y), ptx::pack(four.z, four.w)});
}

/// Each lane writes eight neighbouring outputs at a time, or the four that the scalar engine gives it.
template <int count>
__forceinline__ void store_rows(const Rows& out, const Origin& origin, const StripResult& result,
                                const float (&sums)[count]) {
  constexpr int lane_columns = shape.cores == Cores::scalar ? 4 : 8;
  const u32 lane = ptx::lane();
  const Place place = result.destination.place;
  const u32 column = origin.first_element + lane % 4 * lane_columns;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const u32 row = result.tokens[half];
    const int columns_left = row < out.tokens ? out.dim - column : 0;
    char* to = out.at(origin.item, origin.first_head + place.head(), row) + column * element_bytes;
#pragma unroll
    for (int first = 0; first < 2 * count; first += 4 * lane_columns, to += 4 * lane_columns * element_bytes) {
      if constexpr (shape.cores == Cores::scalar) {
        const float* at = sums + first / 2 + 2 * half;
        const Finish& finish = result.finish[half];
        if (first < columns_left) store_four(to, {finish(at[0]), finish(at[1]), finish(at[4]), finish(at[5])});
      } else {
        u32 words[4];
#pragma unroll
        for (int word = 0; word < 4; ++word) words[word] = result.pair(sums, first / 8 + word, half);
        const uint4 chunk = ptx::transpose_quad(words, lane);
        if (first < columns_left) __stcs(reinterpret_cast<uint4*>(to), chunk);
      }
    }
  }
}

/// A quad takes both halves of two strips, which often are neighbours, or of two eighths of one.
__forceinline__ void store_transposed(const Rows& out, const Origin& origin, const StripResult (&results)[strips],
                                      const Outputs (&sums)[strips]) {
  constexpr int eighths = 2 / strips;
  const u32 lane = ptx::lane();
  const bool second = lane % 4 >= 2;
  const Destination first = results[0].destination;
  const Destination last = results[strips - 1].destination;
  const Place place{ptx::select(second, last.place.bits, first.place.bits)};
  const bool is_whole = ptx::select(second, last.partial, first.partial) == no_partial;
  const u32 column = place.strip() * 16 + lane % 2 * 8;
  const u32 row = origin.first_element + fragment_row(lane, 0) + second * (eighths - 1) * 8;
  const int rows_left = is_whole && column < out.dim ? out.tokens - row : 0;
  char* to = out.at(origin.item, origin.first_head + place.head(), row) + column * element_bytes;
#pragma unroll
  for (int eighth = 0; eighth < 2 * shape.value_steps(); eighth += eighths, to += 8 * eighths * out.token_bytes) {
    u32 words[4];
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int strip = word / 2 % strips;
      words[word] = ptx::transpose(results[strip].pair(sums[strip], eighth + word / 2 % eighths, word % 2));
    }
    const uint4 chunk = ptx::transpose_quad(words, lane);
    if (8 * eighth < rows_left) __stcs(reinterpret_cast<uint4*>(to), chunk);
  }
}

/// `first_column` is where the sums go in a partial result.
template <int count>
__forceinline__ void store_job(const Output& output, const Rows& out, const Origin& origin,
                               const StripResult (&results)[strips], const float (&sums)[strips][count],
                               int first_column = 0) {
#pragma unroll
  for (int strip = 0; strip < strips; ++strip) {
    if (const u32 partial = results[strip].destination.partial; partial != no_partial) {
      Partial(output, origin.first_partial + partial).store(sums[strip], first_column);
    } else if constexpr (!shape.dense_transposed) {
      store_rows(out, origin, results[strip], sums[strip]);
    }
  }
  if constexpr (shape.dense_transposed) store_transposed(out, origin, results, sums);
}

}  // namespace ziggs
