#include "schedule/columns.hpp"

#include <algorithm>
#include <map>

#include "schedule/pools.hpp"
#include "support/hash.hpp"

namespace ziggs {
namespace {

void append_word(ColumnSet& set, const ColumnWord& word) {
  if (!set.empty() && set.back().index == word.index) {
    set.back().bits |= word.bits;
  } else {
    set.push_back(word);
  }
}

ColumnSet strip_columns(std::span<const Run> runs, int column_tokens) {
  const int shift = std::countr_zero<unsigned>(column_tokens / piece_tokens);
  ColumnSet set;
  for (const Run& run : runs) {
    const uint32_t first = run.first >> shift;
    const uint32_t last = (run.first + run.count - 1) >> shift;
    for (uint32_t index = first / 64; index <= last / 64; ++index) {
      uint64_t bits = ~uint64_t{0};
      if (index == first / 64) bits &= ~uint64_t{0} << first % 64;
      if (index == last / 64) bits &= ~uint64_t{0} >> (63 - last % 64);
      append_word(set, {index, bits});
    }
  }
  return set;
}

/// Whether every stretch of live pieces starts on a multiple of `pieces`, and all but the last end on one.
bool is_aligned(std::span<const Run> runs, uint32_t pieces) {
  uint32_t end = 0;
  for (const Run& run : runs) {
    if (run.first != end && (run.first % pieces != 0 || end % pieces != 0)) return false;
    end = run.first + run.count;
  }
  return true;
}

bool is_made_of(const Mask& mask, int block) {
  const size_t pieces = block / piece_tokens;
  std::vector<Digest> digests;
  std::vector<uint64_t> words;
  for (uint32_t id = 0; id < mask.distinct_strips(); ++id) {
    if (!is_aligned(mask.runs(id), pieces)) return false;
    words.clear();
    for (const ColumnWord& word : strip_columns(mask.runs(id), block))
      words.insert(words.end(), {word.index, word.bits});
    digests.push_back(digest(words));
  }
  for (int64_t plane = 0; plane < mask.shape().planes(); ++plane) {
    const auto ids = mask.strip_ids(plane);
    for (size_t strip = 1; strip < ids.size(); ++strip) {
      if (strip % pieces != 0 && digests[ids[strip]] != digests[ids[strip - 1]]) return false;
    }
  }
  return true;
}

}  // namespace

int count_columns(const ColumnSet& set) {
  int count = 0;
  for (const ColumnWord& word : set) count += std::popcount(word.bits);
  return count;
}

ColumnSet unite(const ColumnSet& left, const ColumnSet& right) {
  ColumnSet both;
  both.reserve(std::max(left.size(), right.size()));
  auto other = right.begin();
  for (const ColumnWord& word : left) {
    for (; other != right.end() && other->index < word.index; ++other) append_word(both, *other);
    append_word(both, word);
  }
  for (; other != right.end(); ++other) append_word(both, *other);
  return both;
}

void append_column(ColumnSet& set, uint32_t column) { append_word(set, {column / 64, bit(column % 64)}); }

ColumnSet live_columns(const Mask& mask, std::span<const uint32_t> strip_ids, int column_tokens) {
  ColumnSet set = strip_columns(mask.runs(strip_ids.front()), column_tokens);
  for (size_t at = 1; at < strip_ids.size(); ++at) {
    if (strip_ids[at] != strip_ids[at - 1]) set = unite(set, strip_columns(mask.runs(strip_ids[at]), column_tokens));
  }
  return set;
}

std::span<const uint32_t> row_strips(const Mask& mask, int64_t plane, int64_t row, int row_tokens) {
  const size_t strips = row_tokens / piece_tokens;
  const auto rest = mask.strip_ids(plane).subspan(row * strips);
  return rest.first(std::min(strips, rest.size()));
}

int natural_block(const Mask& mask) {
  int block = largest_unit;
  while (block > piece_tokens && !is_made_of(mask, block)) block /= 2;
  return block;
}

std::vector<uint32_t> number_equal_pools(const Mask& mask, int pooled_heads) {
  const Pools pools(mask.shape(), pooled_heads);
  std::map<Digest, uint32_t> known;
  std::vector<uint32_t> numbers;
  for (int64_t pool = 0; pool < pools.count(); ++pool) {
    Digest planes;
    for (int head = 0; head < pooled_heads; ++head) planes = digest(mask.strip_ids(pools.plane(pool, head)), planes);
    numbers.push_back(known.try_emplace(planes, known.size()).first->second);
  }
  return numbers;
}

std::vector<int64_t> first_pools(std::span<const uint32_t> numbers) {
  std::vector<int64_t> pools;
  for (int64_t pool = 0; pool < std::ssize(numbers); ++pool) {
    if (numbers[pool] == pools.size()) pools.push_back(pool);
  }
  return pools;
}

std::vector<int64_t> live_pieces(const Mask& mask) {
  std::vector<int64_t> of_strip(mask.distinct_strips());
  for (uint32_t id = 0; id < of_strip.size(); ++id) {
    for (const Run& run : mask.runs(id)) of_strip[id] += run.count;
  }
  std::vector<int64_t> of_plane(mask.shape().planes());
  for (int64_t plane = 0; plane < std::ssize(of_plane); ++plane) {
    for (const uint32_t id : mask.strip_ids(plane)) of_plane[plane] += of_strip[id];
  }
  return of_plane;
}

}  // namespace ziggs
