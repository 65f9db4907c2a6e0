// Fused attention, forward. Consumers hold queries, and keys with their values stream through the slots.
#pragma once

#include "kernels/steps/held_rows.cuh"
#include "kernels/steps/options.cuh"
#include "kernels/steps/output.cuh"
#include "kernels/steps/running_softmax.cuh"
#include "kernels/steps/token_mask.cuh"

namespace ziggs {

class AttentionJob {
 public:
  struct Shared {
    Seat seat;
    Engine engine;
  };

  __forceinline__ AttentionJob(const ProgramParameters& parameters, const Shared& shared, const EntryStream& entries,
                               const Use& hold)
      : parameters_(parameters), engine_(shared.engine), first_strip_(shared.seat.first_strip) {
    hold.wait();
    held_.take(hold, shared.seat, parameters.output.scale_sign);
    options_.begin(parameters, entries, hold, shared.seat);
    hold.release();
  }

  __forceinline__ Use step(const Use& use, EntryStream& entries, bool first) {
    const StepMask tokens(parameters_.token_masks, use.entry, first_strip_);
    Scores scores[strips];
    Weights weights;
    use.wait();
    const StepOptions options(parameters_, options_, use);
    if (options.all_padding()) return use.release(), entries.fetch();
    engine_.start_scoring<key_panels>(scores, held_.keys, use.slot, ~0U);
    StepWeights trial[strips];
    if constexpr (early_references) keep_references(trial);
    Engine::finish(scores);

    // Says whether the weights are too large to keep.
    const auto weigh = [&](bool again) {
      prepare(trial, scores, use.entry, tokens, options, first, again);
      const bool too_large = exponentiate(trial, weights, scores, options);
      return !again && __any_sync(ptx::all_lanes, too_large);
    };
    // The weights take the scores' registers. A warp that needs the scores again is alone, which rules out `wgmma`.
    if constexpr (straight) {
      if (__builtin_expect(weigh(false), false)) {
        engine_.score_alone(scores, held_.keys, use.slot);
        weigh(true);
      }
    } else {
#pragma unroll 1
      for (bool again = false; __builtin_expect(weigh(again), false); again = true)
        engine_.score_alone(scores, held_.keys, use.slot);
    }
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) trial[strip].add_to(softmax_[strip]);

    engine_.start_accumulating<value_panels>(outputs_, weights, use.slot, ~0U);
    const Use next = entries.fetch();
    Engine::finish(outputs_);
    use.release();
    return next;
  }

  __forceinline__ void store(Entry entry, const EntryStream& entries) {
    const Origin origin = entries.origin();
    StripResult results[strips];
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
      StripResult& result = results[strip] =
          StripResult::at(parameters_.output, entries.destination(entry, first_strip_ + strip));
#pragma unroll
      for (int half = 0; half < 2; ++half) result.finish[half] = finish_row(origin, result, softmax_[strip], half);
    }
    store_job(parameters_.output, parameters_.output.out, origin, results, outputs_);
  }

 private:
  /// The usual step is faster if the rare second attempt has code of its own, but that takes a few more registers.
  static constexpr bool straight = hopper && shape.cores != Cores::scalar && shape.head_dim + shape.value_dim <= 320;
  /// The same holds for scaling the references while the scores are under way.
  static constexpr bool early_references = straight && shape.keys <= 64;

  __forceinline__ void keep_references(StepWeights (&trial)[strips]) const {
#pragma unroll
    for (int strip = 0; strip < strips; ++strip)
      trial[strip].keep_references(softmax_[strip], parameters_.output.scale_log2);
  }

  /// Applies the options, and sets the scores of dead pairs to minus infinity.
  __forceinline__ void adjust(Scores (&scores)[strips], const StepMask& tokens, const StepOptions& options) const {
    if constexpr (features.change_scores()) {
      for_each_score([&](int strip, int element) {
        scores[strip][element] = options.score(options.capped(scores[strip][element]), strip, element, 0);
      });
    }
    tokens.fill_dead(scores, ptx::minus_infinity());
    options.fill_padding(scores, ptx::minus_infinity());
  }

  /// Adjusts the scores, and settles the references. Every branch delays the step, so on Hopper the usual one takes
  /// just one. The sm_80 kernels would spill for that.
  __forceinline__ void prepare(StepWeights (&trial)[strips], Scores (&scores)[strips], Entry entry,
                               const StepMask& tokens, const StepOptions& options, bool first, bool again) {
    if constexpr (hopper) {
      if (features.change_scores() || features.padding || __builtin_expect(entry.masked() | first | again, false)) {
        adjust(scores, tokens, options);
        if (first || again) raise(trial, scores, first && !again);
      }
      if (!early_references && !first && !again) keep_references(trial);
    } else {
      adjust(scores, tokens, options);
      keep_references(trial);
      if (__builtin_expect(first || again, false)) raise(trial, scores, first && !again);
    }
  }

  __forceinline__ void raise(StepWeights (&trial)[strips], Scores (&scores)[strips], bool first) {
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
      trial[strip].raise_references(softmax_[strip], outputs_[strip], scores[strip], parameters_.output.scale_log2,
                                    first);
    }
  }

  /// Says whether the lane's weights are too large to keep.
  __forceinline__ bool exponentiate(StepWeights (&trial)[strips], Weights& weights, const Scores (&scores)[strips],
                                    const StepOptions& options) const {
    bool too_large = false;
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
      trial[strip].exponentiate(weights[strip], scores[strip], parameters_.output.scale_log2,
                                [&](int element) { return options.kept(strip, element); });
      too_large |= trial[strip].too_large();
    }
    return too_large;
  }

  /// Writes the statistics of one of the lane's two rows.
  __forceinline__ Finish finish_row(const Origin& origin, const StripResult& result, const RunningSoftmax& softmax,
                                    int half) const {
    const Output& output = parameters_.output;
    const float sum = ptx::quad_sum(softmax.sum[half]);
    const u32 row = fragment_row(ptx::lane(), 2 * half);
    const Destination destination = result.destination;
    const u32 query = result.tokens[half];
    const bool leads = ptx::lane() % 4 == 0;
    if (destination.partial != no_partial) {
      const Partial partial(output, origin.first_partial + destination.partial);
      if (leads) partial.statistics(row) = {softmax.reference[half], sum};
      return {};
    }
    return finish_softmax(output, parameters_.options,
                          {origin.item, origin.first_head + destination.place.head(), query}, softmax.reference[half],
                          sum, leads && query < output.held_tokens && origin.first_element == 0);
  }

  const ProgramParameters& parameters_;
  const Engine& engine_;
  u32 first_strip_;
  JobOptions options_;
  HeldRows<shape.parks()> held_;
  Outputs outputs_[strips] = {};
  RunningSoftmax softmax_[strips];
};

}  // namespace ziggs
