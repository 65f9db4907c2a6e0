// A greedy order is close to the bounds that its group sets on the link, the pipe and the longest job. So a move is
// judged by those bounds, which take a few operations on bitsets, and not by ordering the group.
#include "schedule/regroup.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "schedule/estimate.hpp"
#include "support/parallel.hpp"

namespace ziggs {
namespace {

/// A row is offered places beside the rows that are most like it.
constexpr size_t neighbours = 64;
constexpr int64_t least_moves_per_row = 32;
/// A mask with few rows does not need all of the effort.
constexpr int64_t least_sharing_rows = 3072;
/// What a move costs besides its bitsets, in words.
constexpr int64_t move_words = 16;
/// The share that counts of a limit that does not bind. It leads moves across plateaus, and leaves the order some
/// slack.
constexpr double slack_weight = 0.2;
/// The share that counts of the padding in a job's last step, for the same reason.
constexpr double padding_weight = 0.85;
/// The most that a move may lose at first, in pairs of a job and a column. It falls evenly to 0.
constexpr double first_threshold = 2;

using Words = std::vector<uint64_t>;

/// The union of some members' columns, from which one member can be taken without visiting the others.
struct Cover {
  Words any;
  Words many;
  int count = 0;

  template <class Members, class Columns>
  void gather(const Members& members, size_t words, Columns columns) {
    any.assign(words, 0);
    many.assign(words, 0);
    for (const auto member : members) {
      const Words& own = columns(member);
      for (size_t at = 0; at < words; ++at) {
        many[at] |= any[at] & own[at];
        any[at] |= own[at];
      }
    }
    count = 0;
    for (const uint64_t word : any) count += std::popcount(word);
  }

  /// Writes the union with `in` in place of the member `out`, and returns its size.
  int exchange(const Words& out, const Words& in, Words& result) const {
    int size = 0;
    for (size_t at = 0; at < result.size(); ++at) {
      size += std::popcount(result[at] = (any[at] & ~out[at]) | many[at] | in[at]);
    }
    return size;
  }
};

class Annealer {
 public:
  Annealer(std::span<const Row> batch, const Recipe& recipe, const Costs& costs)
      : costs_(costs), single_rows_(recipe.rows_per_job() == 1) {
    ColumnSet all;
    for (const Row& row : batch) all = unite(all, row.columns);
    words_ = all.size();
    for (const Row& row : batch) {
      Words& words = rows_.emplace_back(words_);
      for (const ColumnWord& word : row.columns) {
        words[std::ranges::lower_bound(all, word.index, {}, &ColumnWord::index) - all.begin()] = word.bits;
      }
    }
    job_of_row_.resize(batch.size());
    const std::vector<Bundle> bundles = bundle_rows(batch, recipe);
    for (const auto& members : group_bundles(bundles, recipe)) {
      for (size_t at = 0; at < members.size(); ++at) {
        // A few jobs beyond the last whole wave run among its jobs.
        if (at == 0 || (at % costs.consumers == 0 && 2 * members.size() > 2 * at + costs.consumers)) {
          waves_.emplace_back();
        }
        waves_.back().jobs.push_back(jobs_.size());
        JobState& job = jobs_.emplace_back();
        job.wave = waves_.size() - 1;
        for (const Row* row : members[at]->rows) job.rows.push_back(row - batch.data());
        settle(jobs_.size() - 1);
      }
    }
    for (Wave& wave : waves_) settle(wave);
    for (Words& words : scratch_) words.resize(words_);
  }

  /// The row that takes each row's place.
  std::vector<uint32_t> run(int64_t effort_per_row, const Regrouping& how) {
    std::vector<uint32_t> seats(rows_.size());
    std::ranges::iota(seats, 0);
    const int64_t per_row = effort_per_row / (static_cast<int64_t>(words_) + move_words);
    // Finding a row's neighbours must not cost much more than its moves.
    if (per_row < std::max(least_moves_per_row, std::ssize(rows_) / 16) || jobs_.size() < 2) return seats;
    favour_shortest(how);
    const std::vector<JobState> first_jobs = jobs_;
    const double first_cycles = total_cycles();
    const auto near = find_neighbours();
    const int64_t moves = per_row * std::ssize(rows_);
    // Jobs of one row take the same steps wherever they are, so only the loads change.
    const int pair_cycles = single_rows_ ? costs_.column_pipe : costs_.step_pipe / costs_.columns_per_load;
    state_ = how.seed;
    for (int64_t left = moves; left > 0; --left) {
      const size_t row = left % rows_.size();
      const uint32_t beside = job_of_row_[near[row][below(near[row].size())]];
      try_move(row, beside, first_threshold * pair_cycles * static_cast<double>(left) / static_cast<double>(moves));
    }
    if (total_cycles() >= first_cycles) return seats;
    for (size_t job = 0; job < jobs_.size(); ++job) {
      for (size_t at = 0; at < jobs_[job].rows.size(); ++at) seats[first_jobs[job].rows[at]] = jobs_[job].rows[at];
    }
    return seats;
  }

 private:
  struct JobState {
    std::vector<uint32_t> rows;
    uint32_t wave = 0;
    Cover cover;
  };
  /// The jobs of a group that run side by side.
  struct Wave {
    std::vector<uint32_t> jobs;
    Cover cover;
    double weight = 1;
    double cycles = 0;  ///< Weighted.
  };

  /// A linear congruential generator, since a better one would take much of a move's time.
  size_t below(size_t count) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return (state_ >> 32) * count >> 32;
  }

  void favour_shortest(const Regrouping& how) {
    std::vector<Wave*> ascending;
    ascending.reserve(waves_.size());
    for (Wave& wave : waves_) ascending.push_back(&wave);
    std::ranges::stable_sort(ascending, {}, &Wave::cycles);
    ascending.resize(static_cast<size_t>(std::ceil(how.short_share * static_cast<double>(waves_.size()))));
    for (Wave* wave : ascending) {
      wave->weight = how.short_weight;
      settle(*wave);
    }
  }

  [[nodiscard]] double total_cycles() const {
    double sum = 0;
    for (const Wave& wave : waves_) sum += wave.cycles;
    return sum;
  }

  [[nodiscard]] std::vector<std::vector<uint32_t>> find_neighbours() const {
    std::vector<std::vector<uint32_t>> near(rows_.size());
    std::vector<std::pair<int, uint32_t>> distances;
    for (size_t row = 0; row < rows_.size(); ++row) {
      distances.clear();
      // Counting on from the row gives equal rows different neighbours.
      for (uint32_t step = 1; step < rows_.size(); ++step) {
        const Words& other = rows_[row + step - (row + step < rows_.size() ? 0 : rows_.size())];
        int distance = 0;
        for (size_t at = 0; at < words_; ++at) {
          distance += std::popcount(rows_[row][at] ^ other[at]) - std::popcount(rows_[row][at] & other[at]);
        }
        distances.emplace_back(distance, step);
      }
      const auto end = distances.begin() + static_cast<ptrdiff_t>(std::min(neighbours, distances.size()));
      std::ranges::partial_sort(distances, end);
      for (auto each = distances.begin(); each != end; ++each) near[row].push_back((row + each->second) % rows_.size());
    }
    return near;
  }

  [[nodiscard]] double cycles(const Wave& wave, int columns) const {
    const int shift = std::countr_zero<unsigned>(costs_.columns_per_load);
    int padded = 0;
    int pairs = 0;
    int longest = 0;
    for (const uint32_t job : wave.jobs) {
      const int own = jobs_[job].cover.count;
      const int whole = (own + costs_.columns_per_load - 1) >> shift << shift;
      pairs += own;
      padded += whole;
      longest = std::max(longest, own + whole);
    }
    const double step = 1.0 / costs_.columns_per_load;
    const double steps = (padded * padding_weight + pairs * (1 - padding_weight)) * step;
    const Bounds least = bounds(costs_, steps, longest * step / 2, columns, static_cast<double>(wave.jobs.size()));
    return wave.weight * ((1 - slack_weight) * least.most() + slack_weight * (least.pipe + least.link));
  }

  void settle(uint32_t index) {
    JobState& job = jobs_[index];
    job.cover.gather(job.rows, words_, [&](uint32_t row) -> const Words& { return rows_[row]; });
    for (const uint32_t row : job.rows) job_of_row_[row] = index;
  }

  void settle(Wave& wave) {
    wave.cover.gather(wave.jobs, words_, [&](uint32_t job) -> const Words& { return jobs_[job].cover.any; });
    wave.cycles = cycles(wave, wave.cover.count);
  }

  /// Swaps the row with one of the job `beside`, or its whole job with one of that job's wave.
  void try_move(uint32_t row, uint32_t beside, double threshold) {
    const bool whole = single_rows_ || below(4) == 0;
    const std::vector<uint32_t>& mates = waves_[jobs_[beside].wave].jobs;
    const std::array<uint32_t, 2> pair{job_of_row_[row], whole ? mates[below(mates.size())] : beside};
    JobState& from = jobs_[pair[0]];
    JobState& to = jobs_[pair[1]];
    const bool one_wave = from.wave == to.wave;
    if (&from == &to || (whole && (one_wave || from.rows.size() != to.rows.size()))) return;

    uint32_t& other = to.rows[below(to.rows.size())];
    const std::array counts{from.cover.count, to.cover.count};
    from.cover.count = whole ? counts[1] : from.cover.exchange(rows_[row], rows_[other], scratch_[0]);
    to.cover.count = whole ? counts[0] : to.cover.exchange(rows_[other], rows_[row], scratch_[1]);
    const auto growth = [&](const JobState& job, const Words& columns) {
      const Wave& wave = waves_[job.wave];
      return cycles(wave, one_wave ? wave.cover.count : wave.cover.exchange(job.cover.any, columns, scratch_[2])) -
             wave.cycles;
    };
    const double loss = growth(from, whole ? to.cover.any : scratch_[0]) +
                        (one_wave ? 0 : growth(to, whole ? from.cover.any : scratch_[1]));
    from.cover.count = counts[0];
    to.cover.count = counts[1];
    if (loss >= threshold) return;

    if (whole) {
      std::swap(from.rows, to.rows);
    } else {
      std::swap(*std::ranges::find(from.rows, row), other);
    }
    for (const uint32_t job : pair) settle(job);
    for (const uint32_t job : pair) settle(waves_[jobs_[job].wave]);
  }

  Costs costs_;
  bool single_rows_;
  size_t words_ = 0;
  std::vector<Words> rows_;
  std::vector<uint32_t> job_of_row_;
  std::vector<JobState> jobs_;
  std::vector<Wave> waves_;
  std::array<Words, 3> scratch_;
  uint64_t state_ = 0;
};

}  // namespace

Seating regroup(const Mask& mask, std::span<const uint32_t> sheet_of_pool, const Recipe& recipe, const Costs& costs,
                const Regrouping& how) {
  const std::vector<int64_t> pools = first_pools(sheet_of_pool);
  Seating seating(how.effort > 0 ? pools.size() : 0);
  parallel_for(seating.size(), [&](size_t sheet) {
    const std::vector<Row> rows = split_rows(mask, pools[sheet], recipe);
    const auto batches = batch_rows(rows, recipe);
    const int64_t effort_per_row = how.effort / std::max(std::ssize(pools) * std::ssize(rows), least_sharing_rows);
    if (effort_per_row < least_moves_per_row * move_words) return;
    seating[sheet].resize(rows.size());
    parallel_for(batches.size(), [&](size_t batch) {
      const auto first = static_cast<uint32_t>(batches[batch].data() - rows.data());
      uint32_t at = first;
      for (const uint32_t row : Annealer(batches[batch], recipe, costs).run(effort_per_row, how)) {
        seating[sheet][at++] = first + row;
      }
    });
  });
  return seating;
}

}  // namespace ziggs
