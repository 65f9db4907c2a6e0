// A thread block turns the scores of one block row into its selection, by the rules of src/select/selector.cpp.
//
// Each visible block has a *standing*: 0 if it cannot be kept, the highest if it is forced, and
// otherwise one more than its score's key. The selection is then a top-k of the standings.
//
// The other thread blocks of a cluster are there only to `rank`: they share the heads, then the columns, and write the
// standings of the first.
#pragma once

#include "kernels/ptx/cluster.cuh"
#include "kernels/ptx/math.cuh"
#include "kernels/select/keys.cuh"
#include "kernels/select/selection.h"
#include "kernels/select/team.cuh"

namespace ziggs {

/// A sum of exponentials, which is kept relative to that of the highest exponent. A NaN spreads to the sum.
struct ExpSum {
  float highest;
  float sum;

  __forceinline__ static ExpSum none() { return {ptx::minus_infinity(), 0}; }

  __forceinline__ void add(ExpSum other) {
    const float lesser = other.highest == highest ? 1 : __expf(-fabsf(other.highest - highest));
    sum = other.highest > highest ? fmaf(sum, lesser, other.sum) : fmaf(other.sum, lesser, sum);
    highest = fmaxf(highest, other.highest);
  }

  /// Over the lanes, which all start from a finite `highest`.
  __forceinline__ ExpSum over_warp() const {
    const float of_all = ptx::warp_maximum(highest);
    return {of_all, ptx::warp_sum(sum * __expf(highest - of_all))};
  }
};

class Chooser {
 public:
  struct Shared {
    Team::Shared team;
    ExpSum of_warps[32];
  };

  __forceinline__ Chooser(const SelectionParameters& parameters, Shared& shared, u32* shared_standings)
      : parameters_(parameters),
        team_(shared.team),
        of_warps_(shared.of_warps),
        ranker_(blockIdx.x % parameters.rankers),
        selection_(blockIdx.x / parameters.rankers),
        line_(u64{selection_} * parameters.sharing_heads),
        item_(line_ / parameters.lines() / parameters.kv_heads),
        row_(line_ % parameters.lines() / parameters.group),
        keys_(parameters.key_count(item_)),
        reach_(parameters.reach(item_, row_)),
        visible_(reach_.visible),
        scored_(reach_.scored),
        forced_(reach_.forced()),
        standings_(parameters.shares_standings() ? of_first_ranker(shared_standings)
                                                 : parameters.standings + u64{selection_} * parameters.columns),
        scores_(parameters.scores + line_ * parameters.columns) {}

  /// It waits for the prior launch itself, before it reads the scores.
  __forceinline__ void run() {
    u32 open = visible_;
    if (ranker_ == 0) {
      for_columns(visible_, [&](u32 column) { standings_[column] = reach_.is_forced(column) ? forced_standing : 1; });
    }
    ptx::wait_for_prior_launch();
    if (parameters_.shortlist != 0 && parameters_.shortlist < open) shortlist(open = parameters_.shortlist);
    u32 count = min(max(parameters_.top_k, forced_), open);
    const bool ranks = count > forced_ && (count < visible_ || parameters_.mass < 1);
    if (ranks) rank(scores_);
    if (ranker_ != 0) return;
    if (ranks && parameters_.mass < 1) count = min(count, forced_ + min(count_for_mass(), visible_));
    write(count);
  }

 private:
  static constexpr u32 forced_standing = FloatKeys::nan + 2;
  static constexpr float lowest_float = -0x1.fffffep127F;

  __forceinline__ u32* of_first_ranker(u32* shared) const {
    return ranker_ == 0 ? shared : ptx::in_cluster_block(shared, 0);
  }

  __forceinline__ void meet_rankers() const {
    if (hopper && parameters_.rankers > 1) ptx::cluster_sync();
  }

  /// Within a thread block, a thread has the same columns in every pass but `normalise` and `for_each_taken`, so only
  /// those need barriers.
  template <class Visit>
  __forceinline__ static void for_columns(u32 count, Visit visit) {
#pragma unroll 2
    for (u32 column = threadIdx.x; column < count; column += blockDim.x) visit(column);
  }

  __forceinline__ static bool is_candidate(u32 standing) { return standing != 0 && standing != forced_standing; }
  __forceinline__ static bool is_finite(float score) { return fabsf(score) < -ptx::minus_infinity(); }

  __forceinline__ float keys_in(u32 column) const {
    const auto block = static_cast<u32>(parameters_.rule.block);
    return static_cast<float>(min(keys_ - column * block, block));
  }

  /// This warp's part of a head's softmax over its finite scores, where each key has its block's score.
  __forceinline__ ExpSum sum_part(const float* scores, u32 part, u32 parts) const {
    constexpr u32 batch = 8;
    ExpSum total{lowest_float, 0};
#pragma unroll 1
    for (u32 first = 32 * part + Team::lane(); first < scored_; first += batch * 32 * parts) {
      float own[batch];
      ExpSum some{lowest_float, 0};
#pragma unroll
      for (u32 turn = 0; turn < batch; ++turn) {
        const u32 column = first + turn * 32 * parts;
        own[turn] = column < scored_ ? scores[column] : ptx::minus_infinity();
      }
#pragma unroll
      for (float& score : own) {
        if (!is_finite(score)) score = ptx::minus_infinity();
        some.highest = fmaxf(some.highest, score);
      }
#pragma unroll
      for (u32 turn = 0; turn < batch; ++turn)
        some.sum += keys_in(first + turn * 32 * parts) * __expf(own[turn] - some.highest);
      total.add(some);
    }
    return total.over_warp();
  }

  /// Writes `log_sums` for some heads: the highest finite score, and the log of the softmax's sum under it. The
  /// heads go side by side, with equally many warps for each.
  __forceinline__ void normalise(const float* scores, u32 first_head, u32 heads) {
    const u32 end = min(first_head + heads, parameters_.sharing_heads);
    const u32 parts = max(blockDim.x / 32 / heads, 1U);
    const u32 at_once = blockDim.x / 32 / parts;
    const u32 part = Team::warp() % parts;
#pragma unroll 1
    for (u32 first = first_head; first < end; first += at_once) {
      const u32 head = first + Team::warp() / parts;
      const bool busy = head < min(first + at_once, end);
      __syncthreads();
      if (busy) {
        const ExpSum own = sum_part(scores + u64{head} * parameters_.columns, part, parts);
        if (Team::lane() == 0) of_warps_[Team::warp()] = own;
      }
      __syncthreads();
      if (busy && part == 0) {
        const ExpSum all =
            (Team::lane() < parts ? of_warps_[Team::warp() + Team::lane()] : ExpSum{lowest_float, 0}).over_warp();
        if (Team::lane() == 0) log_sums()[head] = {all.highest, logf(all.sum)};
      }
    }
    __syncthreads();
  }

  __forceinline__ float2* log_sums() const { return reinterpret_cast<float2*>(parameters_.log_sums) + line_; }

  __forceinline__ u32 ranking_threads() const { return parameters_.rankers * blockDim.x; }

  /// The log of the sum of the heads' softmaxes, for some of this thread's columns at once.
  template <u32 batch>
  __forceinline__ void combine(const float* scores, u32 first, float (&combined)[batch]) const {
    constexpr u32 heads_at_once = 8 / batch;
    const u32 heads = parameters_.sharing_heads;
    ExpSum totals[batch];
    for (ExpSum& total : totals) total = ExpSum::none();
#pragma unroll 1
    for (u32 first_head = 0; first_head < heads; first_head += heads_at_once) {
      float logs[heads_at_once][batch];
#pragma unroll
      for (u32 next = 0; next < heads_at_once; ++next) {
        const u64 head = min(first_head + next, heads - 1);
        const float2 softmax = log_sums()[head];
#pragma unroll
        for (u32 turn = 0; turn < batch; ++turn) {
          const u32 column = first + turn * ranking_threads();
          logs[next][turn] =
              scores[head * parameters_.columns + (column < scored_ ? column : first)] - softmax.x - softmax.y;
        }
      }
#pragma unroll
      for (u32 next = 0; next < heads_at_once; ++next) {
        if (first_head + next >= heads) break;
#pragma unroll
        for (u32 turn = 0; turn < batch; ++turn) totals[turn].add({logs[next][turn], 1});
      }
    }
#pragma unroll
    for (u32 turn = 0; turn < batch; ++turn) combined[turn] = totals[turn].highest + __logf(totals[turn].sum);
  }

  template <u32 batch>
  __forceinline__ void rank_columns(float* scores, bool keeps_scores) {
    const bool shared = parameters_.sharing_heads > 1;
#pragma unroll 1
    for (u32 first = ranker_ * blockDim.x + threadIdx.x; first < scored_; first += batch * ranking_threads()) {
      float own[batch];
      if (shared) combine(scores, first, own);
#pragma unroll
      for (u32 turn = 0; turn < batch; ++turn) {
        const u32 column = first + turn * ranking_threads();
        if (!shared && column < scored_) own[turn] = scores[column];
      }
#pragma unroll
      for (u32 turn = 0; turn < batch; ++turn) {
        const u32 column = first + turn * ranking_threads();
        if (column >= scored_) break;
        if (shared && !keeps_scores) scores[column] = own[turn];
        if (is_candidate(standings_[column])) standings_[column] = FloatKeys::key(__float_as_uint(own[turn])) + 1;
      }
    }
  }

  /// Gives the candidates the standings of these scores, and leaves the heads' combined scores in the first head's.
  __forceinline__ void rank(float* scores, bool keeps_scores = false) {
    if (parameters_.sharing_heads > 1) {
      const u32 heads = (parameters_.sharing_heads - 1) / parameters_.rankers + 1;
      normalise(scores, ranker_ * heads, heads);
    }
    meet_rankers();
    if (scored_ <= 2 * ranking_threads()) {
      rank_columns<1>(scores, keeps_scores);
    } else {
      rank_columns<4>(scores, keeps_scores);
    }
    meet_rankers();
  }

  /// Calls `visit(position, column, standing)` for the highest standings, in the order of their columns.
  template <class Visit>
  __forceinline__ void for_each_best(u32 count, Visit visit) {
    const auto standing = [&](u32 column) { return standings_[column]; };
    __syncthreads();
    const Cut all{0, forced_standing, count};
    team_.for_each_taken(count == visible_ || count == 0 ? all : team_.narrow(all, visible_, standing), visible_,
                         standing, visit);
  }

  /// Blocks that miss the shortlist keep their 8-bit scores, so that they still count in the softmax's sum.
  __forceinline__ void shortlist(u32 count) {
    float* rough = parameters_.rough_scores + line_ * parameters_.columns;
    const auto copy_scores = [&](float* to, const float* from, u32 column) {
      for (u64 head = 0; head < parameters_.sharing_heads; ++head) {
        to[head * parameters_.columns + column] = from[head * parameters_.columns + column];
      }
    };
    for_columns(scored_, [&](u32 column) {
      if (standings_[column] == forced_standing) copy_scores(rough, scores_, column);
    });
    rank(rough, true);
    // No standing is as high as this mark, which only the marking lane reads again before the barrier.
    for_each_best(count, [&](u32, u32 column, u32 standing) {
      if (standing != forced_standing) standings_[column] = ~0U;
    });
    __syncthreads();
    for_columns(scored_, [&](u32 column) {
      if (standings_[column] == forced_standing) return;
      standings_[column] = standings_[column] == ~0U;
      if (standings_[column] == 0) copy_scores(scores_, rough, column);
    });
  }

  /// How many candidates reach the mass. Shares are whole numbers here, so their sums do not depend on any order.
  __forceinline__ u32 count_for_mass() {
    constexpr float whole = 0x1p31F;
    normalise(scores_, 0, 1);
    const float2 softmax = log_sums()[0];
    const auto share = [&](u32 column) { return keys_in(column) * __expf(scores_[column] - softmax.x - softmax.y); };
    const auto standing = [&](u32 column) { return is_candidate(standings_[column]) ? standings_[column] : 0; };
    const auto weight = [&](u32 column) { return __float2uint_rn(fminf(share(column), 1) * whole); };
    float held = 0;
    u32 highest = 0;
    u32 available = 0;
    for_columns(scored_, [&](u32 column) {
      if (standings_[column] == forced_standing) held += share(column);
      if (standing(column) != 0) available += weight(column);
      highest = max(highest, standing(column));
    });
    held = team_.sum(held);
    highest = team_.highest(highest);
    available = team_.sum(available);
    if (held >= parameters_.mass) return 0;
    if (held != held || highest == FloatKeys::nan + 1 || !is_finite(softmax.y)) return ~0U;
    if (highest == FloatKeys::nan) return 1;  // The best score is infinite.
    const u32 wanted = __float2uint_ru((parameters_.mass - held) * whole);
    if (available < wanted) return ~0U;

    const Cut cut = team_.narrow({1, highest - 1, wanted}, scored_, standing, weight);
    u32 above = 0;
    u32 within = 0;
    u32 heaviest = 0;
    for_columns(scored_, [&](u32 column) {
      above += cut.above(standing(column));
      if (cut.within(standing(column))) ++within, heaviest = max(heaviest, weight(column));
    });
    above = team_.sum(above);
    within = team_.sum(within);
    // Equal scores weigh the same, but for a short last block, which also loses the tie.
    return above + (cut.span != 0 ? within : min(within, (cut.wanted - 1) / team_.highest(heaviest) + 1));
  }

  __forceinline__ void write(u32 count) {
    int* list = parameters_.selection + u64{selection_} * parameters_.selection_width;
    const u64 head = line_ / parameters_.lines() * parameters_.group + line_ % parameters_.group;
    const auto keep = [&](u32 column, bool kept) {
      for (u32 sharer = 0; sharer < parameters_.sharing_heads; ++sharer) {
        parameters_.kept[((head + sharer) * parameters_.rows + row_) * parameters_.columns + column] = kept;
      }
    };
    if (parameters_.paged()) {
      for (u32 at = count + threadIdx.x; at < parameters_.selection_width; at += blockDim.x) list[at] = -1;
    } else {
      for_columns(parameters_.columns, [&](u32 column) { keep(column, false); });
    }
    for_each_best(count, [&](u32 at, u32 column, u32) {
      if (parameters_.paged()) {
        list[at] = static_cast<int>(column);
      } else {
        keep(column, true);
      }
    });
  }

  const SelectionParameters& parameters_;
  Team team_;
  ExpSum* of_warps_;
  u32 ranker_;
  u32 selection_;
  u64 line_;  // The first of its summaries of queries.
  u32 item_;
  u32 row_;
  u32 keys_;
  Reach reach_;
  u32 visible_;
  u32 scored_;
  u32 forced_;
  u32* standings_;
  float* scores_;
};

}  // namespace ziggs
