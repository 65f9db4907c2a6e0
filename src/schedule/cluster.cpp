#include "schedule/cluster.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace ziggs {
namespace {

constexpr float size_weight = 0.6F;
constexpr float distance_weight = 1e-5F;

/// The columns of a cluster, and how many of them each set holds.
class Coverage {
 public:
  explicit Coverage(std::span<const ColumnSet* const> sets) : sets_(sets), shared_(sets.size()), taken_(sets.size()) {
    uint32_t end = 0;
    for (const ColumnSet* set : sets) end = set->empty() ? end : std::max(end, set->back().index + 1);
    words_.resize(end);
    for (uint32_t set = 0; set < sets.size(); ++set) {
      for (const ColumnWord& word : *sets[set]) words_[word.index].holders.push_back({set, word.bits});
    }
  }

  /// Leaves the set out of later counts.
  void take(uint32_t set) { taken_[set] = 1; }

  void cover(uint32_t set) {
    for (const ColumnWord& own : *sets_[set]) {
      Word& word = words_[own.index];
      const uint64_t fresh = own.bits & ~word.covered;
      if (fresh == 0) continue;
      if (word.covered == 0) touched_.push_back(own.index);
      word.covered |= fresh;
      if (++word.visits % 16 == 0) std::erase_if(word.holders, [&](const ColumnWord& of) { return taken_[of.index]; });
      for (const ColumnWord& holder : word.holders) shared_[holder.index] += std::popcount(holder.bits & fresh);
    }
  }

  void clear() {
    for (const uint32_t index : touched_) words_[index].covered = 0;
    touched_.clear();
    std::ranges::fill(shared_, 0);
  }

  [[nodiscard]] int shared(uint32_t set) const { return shared_[set]; }

 private:
  struct Word {
    uint64_t covered = 0;
    uint32_t visits = 0;
    std::vector<ColumnWord> holders;  ///< Indexed by set.
  };
  std::span<const ColumnSet* const> sets_;
  std::vector<Word> words_;
  std::vector<uint32_t> touched_;
  std::vector<int> shared_;
  std::vector<uint8_t> taken_;
};

}  // namespace

std::vector<uint32_t> cluster_sets(std::span<const ColumnSet* const> sets, size_t size, size_t wave) {
  // One more than the count, so that empty sets need no case of their own.
  std::vector<float> sizes;
  for (const ColumnSet* set : sets) sizes.push_back(static_cast<float>(count_columns(*set) + 1));
  std::vector<uint32_t> left(sets.size());
  std::ranges::iota(left, 0);

  Coverage coverage(sets);
  std::vector<uint32_t> order;
  std::vector<float> bias(sets.size());
  uint32_t seed = 0;
  while (!left.empty()) {
    const size_t place = order.size() % size;
    size_t best = 0;
    float best_score = std::numeric_limits<float>::lowest();
    for (size_t at = 0; at < left.size(); ++at) {
      const uint32_t set = left[at];
      const float score =
          place == 0 ? sizes[set] : static_cast<float>(coverage.shared(set) + 1) / sizes[set] - bias[set];
      if (score > best_score) {
        best = at;
        best_score = score;
      }
    }
    const uint32_t chosen = left[best];
    left.erase(left.begin() + static_cast<ptrdiff_t>(best));
    order.push_back(chosen);
    coverage.take(chosen);
    if (place % wave == 0) {
      coverage.clear();
      seed = chosen;
      for (const uint32_t set : left) {
        bias[set] = size_weight * std::abs(sizes[set] - sizes[seed]) / (sizes[set] + sizes[seed]) +
                    distance_weight * std::abs(static_cast<float>(set) - static_cast<float>(seed));
      }
    }
    if (place + 1 < size) coverage.cover(chosen);
  }
  return order;
}

}  // namespace ziggs
