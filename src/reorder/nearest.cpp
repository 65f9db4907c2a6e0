#include "reorder/nearest.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "support/parallel.hpp"

namespace ziggs {
namespace {

constexpr size_t hash_count = std::tuple_size_v<MinHashes>;
constexpr size_t hashed_lists = 16;

void sort_by_hashes(std::vector<uint32_t>& items, std::span<const Footprint> footprints, size_t first_hash) {
  std::ranges::stable_sort(items, [&](uint32_t left, uint32_t right) {
    for (size_t step = 0; step < hash_count; ++step) {
      const size_t at = (first_hash + step) % hash_count;
      const float ours = footprints[left].hashes[at];
      const float theirs = footprints[right].hashes[at];
      if (ours != theirs) return ours < theirs;
    }
    return false;
  });
}

}  // namespace

NearestFootprints::NearestFootprints(std::span<const Footprint> footprints)
    : footprints_(footprints),
      end_(footprints.size()),
      lists_(1 + hashed_lists, List(end_ + 1)),
      taken_(end_),
      spread_(end_) {
  for (const Footprint& footprint : footprints) {
    sizes_.push_back(count_columns(footprint.columns));
    spread_words_.resize(std::max(spread_words_.size(), words_spanned(footprint.columns)));
  }
  parallel_for(lists_.size(), [&](size_t at) {
    std::vector<uint32_t> items(end_);
    std::ranges::iota(items, 0);
    if (at > 0) sort_by_hashes(items, footprints, (at - 1) * hash_count / hashed_lists);
    items.push_back(end_);
    uint32_t before = end_;
    for (const uint32_t item : items) {
      lists_[at][before].after = item;
      lists_[at][item].before = before;
      before = item;
    }
  });
}

void NearestFootprints::take(uint32_t item) {
  taken_[item] = true;
  for (List& list : lists_) {
    const auto [before, after] = list[item];
    list[before].after = after;
    list[after].before = before;
  }
}

int NearestFootprints::distance(uint32_t from, uint32_t to) {
  if (from != spread_) {
    if (spread_ != end_) {
      for (const ColumnWord& word : footprints_[spread_].columns) spread_words_[word.index] = 0;
    }
    for (const ColumnWord& word : footprints_[from].columns) spread_words_[word.index] = word.bits;
    spread_ = from;
  }
  int shared = 0;
  for (const ColumnWord& word : footprints_[to].columns) shared += std::popcount(word.bits & spread_words_[word.index]);
  return sizes_[from] + sizes_[to] - 2 * shared;
}

std::optional<uint32_t> NearestFootprints::nearest(uint32_t item) {
  std::vector<uint32_t> candidates;
  for (const List& list : lists_) {
    for (const uint32_t other : {list[item].after, list[item].before}) {
      if (other != end_ && !std::ranges::contains(candidates, other)) candidates.push_back(other);
    }
  }
  // Every list shows the same two of those with equal hashes. They go first, or the unseen ones would be left behind.
  const auto differs = [&](uint32_t other) { return footprints_[other].hashes != footprints_[item].hashes; };
  if (!std::ranges::all_of(candidates, differs)) std::erase_if(candidates, differs);
  if (candidates.empty()) return std::nullopt;
  std::vector<std::tuple<int, uint32_t, uint32_t>> ranked;
  ranked.reserve(candidates.size());
  for (const uint32_t other : candidates)
    ranked.emplace_back(distance(item, other), std::max(item, other) - std::min(item, other), other);
  return std::get<2>(std::ranges::min(ranked));
}

}  // namespace ziggs
