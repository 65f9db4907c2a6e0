#include "schedule/gather.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "schedule/columns.hpp"
#include "schedule/pools.hpp"
#include "support/math.hpp"

namespace ziggs {
namespace {

/// What gathering may make beyond twice what the mask has. A good order can spread the pairs over more pieces while it
/// is applied to one axis alone.
constexpr int64_t spare_live_pieces = int64_t{1} << 24;
constexpr size_t spare_different_pieces = size_t{1} << 22;

/// Collects the rows of one strip.
class StripGatherer {
 public:
  explicit StripGatherer(const Mask& mask) : mask_(mask), pieces_(mask.shape().key_pieces()) {}

  void add(int row, int64_t plane, int64_t query) {
    for (const Run& run : mask_.runs(mask_.strip_ids(plane)[query / piece_tokens])) {
      const uint16_t bits = mask_.pieces()[run.piece][query % piece_tokens];
      if (bits == 0) continue;
      for (uint32_t at = run.first; at < run.first + run.count; ++at) {
        pieces_[at][row] = bits;
        if (live_words_[at / 64] == 0) touched_.push_back(at / 64);
        live_words_[at / 64] |= bit(at % 64);
      }
    }
  }

  /// One run for each live piece. Starts the next strip.
  std::vector<Run> finish(MaskBuilder& builder) {
    std::vector<Run> runs;
    Piece last{};
    std::ranges::sort(touched_);
    for (const uint32_t word : touched_) {
      for_each_bit(std::exchange(live_words_[word], 0), [&](int low) {
        const uint32_t at = word * 64 + low;
        runs.push_back({at, 1, pieces_[at] == last ? runs.back().piece : builder.intern(pieces_[at])});
        last = std::exchange(pieces_[at], {});
      });
    }
    touched_.clear();
    return runs;
  }

 private:
  const Mask& mask_;
  std::vector<Piece> pieces_;
  std::vector<uint64_t> live_words_ = std::vector<uint64_t>(ceil_div(pieces_.size(), 64));
  std::vector<uint32_t> touched_;
};

}  // namespace

bool names_each_once(std::vector<uint32_t> order, size_t count) {
  std::ranges::sort(order);
  return order.size() == count && order.back() == count - 1 && std::ranges::adjacent_find(order) == order.end();
}

int64_t count_pieces(const Mask& mask) {
  const std::vector<int64_t> of_plane = live_pieces(mask);
  return std::reduce(of_plane.begin(), of_plane.end());
}

std::optional<Mask> gather_queries(const Mask& mask, std::span<const int64_t> order) {
  MaskShape shape = mask.shape();
  shape.queries = std::ssize(order);
  MaskBuilder builder(shape);
  StripGatherer gatherer(mask);
  const size_t most_different =
      std::min<size_t>(2 * mask.pieces().size() + spare_different_pieces, max_mask_pieces / 2);
  int64_t pieces_left = 2 * count_pieces(mask) + spare_live_pieces;
  int64_t runs_left = max_mask_runs / 2;
  const std::vector<uint32_t> numbers = number_equal_pools(mask, 1);
  std::vector<std::vector<uint32_t>> strips_of_number;
  for (int64_t plane = 0; plane < shape.planes(); ++plane) {
    if (numbers[plane] < strips_of_number.size()) {
      for (const uint32_t id : strips_of_number[numbers[plane]]) builder.repeat_strip(id);
      continue;
    }
    std::vector<uint32_t>& strips = strips_of_number.emplace_back();
    for (int64_t first = 0; first < shape.queries; first += piece_tokens) {
      for (int row = 0; row < piece_tokens && first + row < shape.queries; ++row)
        gatherer.add(row, plane, order[first + row]);
      const std::vector<Run> runs = gatherer.finish(builder);
      pieces_left -= std::ssize(runs);
      for (size_t at = 0; at < runs.size(); ++at) {
        if (at == 0 || runs[at].piece != runs[at - 1].piece || runs[at].first != runs[at - 1].first + 1) --runs_left;
        if (runs[at].piece > most_different) return std::nullopt;
      }
      if (pieces_left < 0 || runs_left < 0) return std::nullopt;
      strips.push_back(builder.add_strip(runs));
    }
  }
  return std::move(builder).finish();
}

std::optional<Mask> gather_tokens(const Mask& mask, std::span<const int64_t> queries, std::span<const int64_t> keys) {
  if (std::ranges::is_sorted(queries) && std::ranges::is_sorted(keys)) return mask;
  std::optional<Mask> result = mask;
  for (const auto order : {queries, keys}) {
    if (result) result = gather_queries(*result, order);
    if (result) result = result->transposed();
  }
  return result;
}

}  // namespace ziggs
