// Attention's options, for the forward pass and both passes of backward. They go by the tokens' own positions, which
// the loaders leave beside each slot. A kernel without a feature has none of its code.
#pragma once

#include "kernels/dropout.h"
#include "kernels/engines/fragments.cuh"
#include "kernels/pipeline/block.cuh"

namespace ziggs {

constexpr KernelFeatures features = shape.features;
constexpr bool holds_keys = shape.step == StepKind::key_gradients;

/// What a warp keeps for a job.
struct JobOptions {
  Place held[strips];
  u32 first_query_head;
  Range streamed;
  u32 real_held[strips];
  bool all_padding;  // Of the whole consumer's rows.
  Draws draws;

  __forceinline__ void begin(const ProgramParameters& parameters, const EntryStream& entries, const Use& hold,
                             Seat seat) {
    if constexpr (!shape.has_places()) return;
    const Origin origin = entries.origin();
    first_query_head = holds_keys ? origin.streamed_head : origin.first_head;
    streamed = real_tokens(parameters.feed.streamed_ranges, origin.item);
    const u32* order = parameters.feed.held_order;
    const Range real = real_tokens(parameters.options.held_ranges, origin.item);
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
      held[strip] = hold.place(seat.strip_in(hold) + strip);
      if constexpr (features.padding) real_held[strip] = real_rows(real, order, held[strip].strip());
    }
    if constexpr (features.padding) {
      const Place any = hold.place(seat.strip_in(hold) - seat.first_strip + ptx::lane() % shape.strips());
      all_padding = __all_sync(ptx::all_lanes, real_rows(real, order, any.strip()) == 0);
    }
    if constexpr (features.dropout) draws = Draws::of(*parameters.options.seed, origin.item);
  }
};

/// The options of one step, whose load must have landed.
class StepOptions {
 public:
  __forceinline__ StepOptions(const ProgramParameters& parameters, const JobOptions& job, const Use& use)
      : feed_(parameters.feed), options_(parameters.options), job_(job) {
    if constexpr (features.padding) {
      real_ = real_rows(job.streamed, feed_.streamed_order, use.place(ptx::lane() % shape.key_pieces()).strip());
      all_padding_ = job.all_padding || __all_sync(ptx::all_lanes, real_ == 0);
      any_padding_ = __any_sync(ptx::all_lanes, (real_ & job.real_held[0] & job.real_held[strips - 1]) != all_rows);
    }
    if constexpr (features.alibi || features.dropout) {
      lane_ = ptx::lane();
#pragma unroll
      for (int piece = 0; piece < shape.key_pieces(); ++piece) pieces_[piece] = use.place(piece);
    }
  }

  /// The same for every warp of a consumer.
  __forceinline__ bool all_padding() const { return all_padding_; }

  /// Overwrites the scores of pairs that have a padded token, whatever they hold.
  __forceinline__ void fill_padding(Scores (&scores)[strips], float value) const {
    if (!any_padding_) return;
    const u32 lane = ptx::lane();
    u32 columns[shape.key_pieces()];
#pragma unroll
    for (int piece = 0; piece < shape.key_pieces(); ++piece) {
      columns[piece] = __shfl_sync(ptx::all_lanes, real_, piece) >> fragment_column(lane, 0);
    }
    for_each_score([&](int strip, int element) {
      const u32 row = job_.real_held[strip] >> fragment_row(lane, element);
      if ((row & columns[element / 8] >> fragment_column(0, element % 8) & 1) == 0) scores[strip][element] = value;
    });
  }

  /// A product, or else its share of the cap.
  __forceinline__ float capped(float product) const {
    return features.soft_cap ? ptx::tanh(product * options_.product_scale) : product;
  }

  /// The score in log2 units, less an offset.
  __forceinline__ float score(float capped, int strip, int element, float offset) const {
    const float factor = features.soft_cap ? options_.cap_log2 : options_.product_scale;
    if constexpr (!features.alibi) return fmaf(capped, factor, -offset);
    // Converting an integer is slow. Where tokens are in order, only the lane's first pair of a piece is.
    const int within = shape.gathers ? 0 : element % 8;
    const PairAt first = locate(strip, element - within);
    const int step = fragment_row(0, within) - fragment_column(0, within);
    const float distance =
        static_cast<float>(static_cast<int>(first.position - first.key)) + (holds_keys ? -step : step);
    const float slope = __ldg(options_.alibi_slopes + first.head) * ptx::log2_e;
    return fmaf(capped, factor, fmaf(-slope, fabsf(distance), -offset));
  }

  __forceinline__ bool kept(int strip, int element) const {
    if constexpr (!features.dropout) return true;
    const PairAt pair = locate(strip, element);
    return job_.draws.at(pair.head, pair.position, pair.key) >= options_.dropout_threshold;
  }

 private:
  struct PairAt {
    u32 head;
    u32 position;  // Of the query, among the keys.
    u32 key;
  };

  __forceinline__ PairAt locate(int strip, int element) const {
    const Place held = job_.held[strip];
    const Place piece = pieces_[element / 8];
    const u32 row = token_at(feed_.held_order, held.strip(), fragment_row(lane_, 0) + fragment_row(0, element));
    const u32 column =
        token_at(feed_.streamed_order, piece.strip(), fragment_column(lane_, 0) + fragment_column(0, element % 8));
    return holds_keys ? PairAt{job_.first_query_head + piece.head(), column + options_.query_offset, row}
                      : PairAt{job_.first_query_head + held.head(), row + options_.query_offset, column};
  }

  const Feed& feed_;
  const Options& options_;
  const JobOptions& job_;
  u32 real_;  // The real rows of the lane's piece.
  bool all_padding_ = false;
  bool any_padding_ = false;
  u32 lane_;
  Place pieces_[shape.key_pieces()];
};

}  // namespace ziggs
