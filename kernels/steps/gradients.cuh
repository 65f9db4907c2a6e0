// Attention's backward pass, as two programs that need no atomics. Both work out each tile's weights, and the gradients
// of its scores, which are called changes here.
//
//   Pass     Holds   Streams  Sums
//   queries  Q, dO   K, V     dQ = changes times K
//   keys     K, V    Q, dO    dK = changes times Q, dV = weights times dO
#pragma once

#include "kernels/steps/held_rows.cuh"
#include "kernels/steps/options.cuh"
#include "kernels/steps/peaks.cuh"
#include "kernels/steps/token_mask.cuh"

namespace ziggs {

class GradientJob {
 public:
  struct Shared {
    Seat seat;
    Engine engine;
  };

  __forceinline__ GradientJob(const ProgramParameters& parameters, const Shared& shared, const EntryStream& entries,
                              const Use& hold)
      : parameters_(parameters), engine_(shared.engine), first_strip_(shared.seat.first_strip) {
    if (key_panels.dim > shape.width || value_panels.dim > shape.width) first_element_ = entries.origin().first_element;
    hold.wait();
    held_.take(hold, shared.seat);
    options_.begin(parameters, entries, hold, shared.seat);
    if constexpr (!holds_keys) {
#pragma unroll
      for (int row = 0; row < 2 * strips; ++row) {
        const u32 notes = hold.side + (shared.seat.strip_in(hold) + row / 2) * notes_bytes +
                          Notes::index(fragment_row(ptx::lane(), 2 * row)) * 4;
        queries_[row] = {__uint_as_float(ptx::load_shared_32(notes)),
                         __uint_as_float(ptx::load_shared_32(notes + sizeof(Notes::offsets)))};
      }
    }
    hold.release();
    if constexpr (!holds_keys) {
      if (parameters.query_pass.forward_out.data != nullptr) estimate_centres(entries.origin());
    }
  }

  __forceinline__ Use step(const Use& use, EntryStream& entries, bool /*first*/) {
    const StepMask tokens(parameters_.token_masks, use.entry, first_strip_);
    Scores weights[strips];
    Scores changes[strips];
    Scores slopes[strips];
    use.wait();
    const StepOptions options(parameters_, options_, use);
    if (options.all_padding()) return use.release(), entries.fetch();
    engine_.start_scoring<key_panels>(weights, held_.keys, use.slot, ~0U);
    engine_.start_scoring<value_panels>(changes, held_.values, use.slot, ~0U);

    Engine::finish<1>(weights);
    for_each_note<0>(use, [&](int strip, int element, float offset) {
      const float capped = options.capped(weights[strip][element]);
      weights[strip][element] = ptx::exp2(options.score(capped, strip, element, offset));
      slopes[strip][element] = features.soft_cap ? fmaxf(fmaf(-capped, capped, 1), 0) : 1;
    });
    if constexpr (holds_keys && element_bytes == 4) {
      for_each_note<2>(use, [&](int strip, int element, float factor) { weights[strip][element] *= factor; });
    }

    // A held row with no live pair may hold NaN, so a weight of 0 is not enough for its changes.
    const auto zero_dead = [&](Scores(&scores)[strips]) {
      tokens.fill_dead(scores, 0);
      options.fill_padding(scores, 0);
    };
    zero_dead(weights);
    if constexpr (holds_keys) sum_values(use, options, weights);
    Engine::finish<holds_keys>(changes);
    zero_dead(changes);
    for_each_note<1>(use, [&](int strip, int element, float centre) {
      changes[strip][element] = centred(changes[strip][element], options.kept(strip, element), centre);
    });
    if constexpr (!holds_keys) sum_weights(use, entries, weights, changes, slopes);
    sum_changes(use, weights, changes, slopes);

    for_remainders_ = parameters_.options.precise && !for_remainders_;
    const Use next = entries.fetch(for_remainders_);
    if constexpr (holds_keys) {
      Engine::finish(key_sums_, value_sums_);
    } else {
      Engine::finish(key_sums_);
    }
    if (!for_remainders_) use.release();
    return next;
  }

  __forceinline__ void store(Entry entry, const EntryStream& entries) {
    const Output& output = parameters_.output;
    const Origin origin = entries.origin();
    StripResult results[strips];
#pragma unroll
    for (int strip = 0; strip < strips; ++strip)
      results[strip] = StripResult::at(output, entries.destination(entry, first_strip_ + strip));
    const auto finish_with = [&](float factor) {
#pragma unroll
      for (int row = 0; row < 2 * strips; ++row) results[row / 2].finish[row % 2].factor = factor;
    };
    if constexpr (holds_keys) {
      finish_with(features.dropout ? output.factor : 1);
      store_job(output, output.out, origin, results, value_sums_);
    }
    finish_with(output.key_factor);
    if constexpr (!holds_keys) {
      __syncwarp();
#pragma unroll
      for (int row = 0; row < 2 * strips; ++row) finish_query(origin, results[row / 2], row);
    }
    store_job(output, output.key_out, origin, results, key_sums_, shape.value_sums());
  }

 private:
  /// Their reads are under way while the first keys are. A merge finds them in the estimates.
  __forceinline__ void estimate_centres(const Origin& origin) {
    const QueryPass& pass = parameters_.query_pass;
    RowAt rows[2 * strips];
#pragma unroll
    for (int row = 0; row < 2 * strips; ++row) {
      const Place held = options_.held[row / 2];
      rows[row] = {origin.item, origin.first_head + held.head(),
                   token_at(parameters_.feed.held_order, held.strip(), fragment_row(ptx::lane(), 2 * row))};
      queries_[row].centre =
          quarter_of_centre(pass, parameters_.feed.held_values.rows, rows[row], queries_[row].attends());
    }
#pragma unroll
    for (int row = 0; row < 2 * strips; ++row) {
      const RowAt query = rows[row];
      float& centre = queries_[row].centre = ptx::quad_sum(queries_[row].centre);
      if (!queries_[row].attends()) continue;
      if (pass.to_log_sum_exp != nullptr) centre -= pass.to_log_sum_exp[query.index(parameters_.output)];
      pass.estimates.at(query.item, query.head, query.token / 16).centres[Notes::index(query.token % 16)] = centre;
    }
  }

  /// Calls `visit(strip, element, note)` with one array of the notes on each score's query.
  template <int array, class Visit>
  __forceinline__ void for_each_note(const Use& use, Visit visit) const {
    if constexpr (holds_keys) {
      const u32 first = use.side + array * sizeof(Notes::offsets) + ptx::kept_lane() % 4 * 16;
#pragma unroll
      for (int piece = 0; piece < shape.key_pieces(); ++piece) {
        const float4 four = ptx::load_shared_floats(first + piece * notes_bytes);
        const float notes[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
        for (int index = 0; index < 8 * strips; ++index) {
          visit(index / 8, 8 * piece + index % 8, notes[index % 8 / 4 * 2 + index % 2]);
        }
      }
    } else {
      for_each_score([&](int strip, int element) {
        const QuerySums& query = queries_[2 * strip + element / 2 % 2];
        visit(strip, element, array == 0 ? query.offset : query.centre);
      });
    }
  }

  __forceinline__ float centred(float to_weight, bool kept, float centre) const {
    return features.dropout ? fmaf(to_weight, kept ? parameters_.options.kept_factor : 0, -centre) : to_weight - centre;
  }

  /// Where the job's slice of some panels starts. A slice past their end is never stored.
  template <Panels panels>
  __forceinline__ u32 slice_in(u32 slot) const {
    if (panels.dim <= shape.width || first_element_ >= panels.dim) return slot;
    return slot + first_element_ * element_bytes / panel_row_bytes * panels.panel_bytes();
  }

  __forceinline__ void sum_values(const Use& use, const StepOptions& options, const Scores (&weights)[strips]) {
    Weights left;
    for_each_score([&](int strip, int element) {
      const auto kept = [&](int at) { return options.kept(strip, at) ? weights[strip][at] : 0; };
      if (element % 2 == 0) set_pair(left[strip][element / 2], kept(element), kept(element + 1));
    });
    if (__builtin_expect(for_remainders_, false)) {
      for_each_score([&](int strip, int element) { left[strip][element / 2] = {}; });
    }
    engine_.start_accumulating<value_panels>(value_sums_, left, slice_in<value_panels>(use.slot), ~0U);
  }

  /// Adds the weights to their queries' sums, and sets any peaks apart.
  __forceinline__ void sum_weights(const Use& use, const EntryStream& entries, Scores (&weights)[strips],
                                   const Scores (&changes)[strips], const Scores (&slopes)[strips]) {
    float sums[2 * strips];
    for_each_score([&](int strip, int element) {
      float& sum = sums[2 * strip + element / 2 % 2];
      sum = element % 2 == 0 && element < 4 ? weights[strip][element] : sum + weights[strip][element];
    });
    float most = 0;
#pragma unroll
    for (int row = 0; row < 2 * strips; ++row) {
      queries_[row].weights += sums[row];
      most = fmaxf(most, sums[row]);
    }
    if (__builtin_expect(__any_sync(ptx::all_lanes, most > least_peak), false)) {
      may_peak_ = true;
#pragma unroll
      for (int row = 0; row < 2 * strips; ++row) {
        take_peak(use, entries, row, weights[row / 2], changes[row / 2], slopes[row / 2]);
      }
    }
  }

  __forceinline__ void sum_changes(const Use& use, const Scores (&weights)[strips], Scores (&changes)[strips],
                                   const Scores (&slopes)[strips]) {
    for_each_score([&](int strip, int element) {
      float& change = changes[strip][element];
      change *= weights[strip][element];
      if constexpr (!holds_keys) queries_[2 * strip + element / 2 % 2].changes += change;
      change *= slopes[strip][element];
    });
    if (__builtin_expect(for_remainders_, false)) {
      for_each_score([&](int strip, int element) {
        ptx::Element rounded;
        ptx::narrow(rounded, changes[strip][element]);
        changes[strip][element] -= ptx::widen(rounded);
      });
    }
    Weights left;
    for_each_score([&](int strip, int element) {
      if (element % 2 == 0) set_pair(left[strip][element / 2], changes[strip][element], changes[strip][element + 1]);
    });
    engine_.start_accumulating<key_panels>(key_sums_, left, slice_in<key_panels>(use.slot), ~0U);
  }

  /// Moves a row's peak, if this lane has it, from the step to the workspace.
  __forceinline__ void take_peak(const Use& use, const EntryStream& entries, int row, Scores& weights,
                                 const Scores& centred_changes, const Scores& slopes) const {
    Peak peak{Peak::no_key};
#pragma unroll
    for (int index = 0; index < 4 * shape.key_pieces(); ++index) {
      const int element = index / 2 * 4 + row % 2 * 2 + index % 2;
      const bool found = weights[element] > least_peak;
      peak.key = found ? fragment_column(0, element) : peak.key;
      peak.change = found ? weights[element] * centred_changes[element] : peak.change;
      peak.slope = found ? slopes[element] : peak.slope;
      weights[element] = found ? 0 : weights[element];
    }
    if (peak.key == Peak::no_key) return;
    const u32 lane = ptx::lane();
    const Origin origin = entries.origin();
    const Place held = options_.held[row / 2];
    peak.key = token_at(parameters_.feed.streamed_order, use.place(peak.key / 16).strip(),
                        peak.key % 16 + fragment_column(lane, 0));
    peak_of(parameters_.query_pass,
            {origin.item, origin.first_head + held.head(),
             token_at(parameters_.feed.held_order, held.strip(), fragment_row(lane, 2 * row))}) = peak;
  }

  __forceinline__ void finish_query(const Origin& origin, StripResult& result, int row) {
    const u32 lane = ptx::lane();
    const auto [place, partial] = result.destination;
    const u32 within = fragment_row(lane, 2 * row);
    QuerySums& sums = queries_[row];
    const float once = parameters_.options.precise ? 0.5F : 1;
    sums.weights = ptx::quad_sum(sums.weights) * once;
    sums.changes = ptx::quad_sum(sums.changes) * once;
    if (partial != no_partial) {
      Partial(parameters_.output, origin.first_partial + partial).statistics(within) = {sums.changes, sums.weights};
      return;
    }
    const QueryFinish end(parameters_.output, parameters_.options, parameters_.query_pass,
                          {origin.item, origin.first_head + place.head(), result.tokens[row % 2]}, sums, may_peak_,
                          lane % 4 == 0 && origin.first_element == 0);
    result.finish[row % 2] = end.finish;
    if (!may_peak_) return;
#pragma unroll
    for (int element = row % 2 * 2; element < shape.key_sums() / 2; element += 4) {
      float* at = key_sums_[row / 2] + element;
      end.add_peak(at[0], at[1], origin.first_element + Engine::output_column(lane, element));
    }
  }

  const ProgramParameters& parameters_;
  const Engine& engine_;
  u32 first_strip_;
  u32 first_element_ = 0;
  JobOptions options_;
  HeldRows<shape.parks()> held_;
  KeyOutputs key_sums_[strips] = {};
  Outputs value_sums_[strips] = {};
  QuerySums queries_[2 * strips];
  bool may_peak_ = false;
  bool for_remainders_ = false;
};

}  // namespace ziggs
