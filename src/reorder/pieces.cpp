#include "reorder/pieces.hpp"

#include <algorithm>
#include <functional>

#include "mask/algebra.hpp"
#include "mask/rows.hpp"

namespace ziggs {
namespace {

constexpr int64_t piece_pairs = piece_tokens * piece_tokens;

/// Whether some query's keys run on from one run into the next.
bool runs_on(const Mask& mask, const Run& left, const Run& right) {
  if (left.first + left.count != right.first) return false;
  for (int row = 0; row < piece_tokens; ++row) {
    if (has_bit(mask.pieces()[left.piece][row], piece_tokens - 1) && has_bit(mask.pieces()[right.piece][row], 0)) {
      return true;
    }
  }
  return false;
}

/// The corners of a window are thin pieces. Left with the rest, their pairs would each cost it a piece.
std::vector<Run> dense_area(const Mask& mask, std::span<const Run> runs, double least_pairs) {
  const auto dense = [&](size_t at) {
    return at < runs.size() && static_cast<double>(live_bits(mask.pieces()[runs[at].piece])) > least_pairs;
  };
  std::vector<Run> area;
  for (size_t at = 0; at < runs.size(); ++at) {
    const Run& run = runs[at];
    if (dense(at)) {
      area.push_back({run.first, run.count});
      continue;
    }
    const bool follows = at > 0 && dense(at - 1) && runs_on(mask, runs[at - 1], run);
    const bool leads = dense(at + 1) && runs_on(mask, run, runs[at + 1]);
    if (follows) area.push_back({run.first, 1});
    if (leads && (!follows || run.count > 1)) area.push_back({run.first + run.count - 1, 1});
  }
  return area;
}

}  // namespace

double usual_pairs(const Mask& mask) {
  double squares = 0;
  for (int64_t plane = 0; plane < mask.shape().planes(); ++plane) {
    for (const uint32_t id : mask.strip_ids(plane)) {
      for (const Run& run : mask.runs(id)) {
        const int64_t pairs = live_bits(mask.pieces()[run.piece]);
        squares += static_cast<double>(run.count * pairs * pairs);
      }
    }
  }
  return squares / static_cast<double>(std::max<int64_t>(mask.live_pairs(), 1));
}

std::vector<bool> live_queries(const Mask& mask) {
  std::vector<Piece> of_strip(mask.distinct_strips());
  for (uint32_t id = 0; id < of_strip.size(); ++id) {
    for (const Run& run : mask.runs(id))
      std::ranges::transform(of_strip[id], mask.pieces()[run.piece], of_strip[id].begin(), std::bit_or());
  }
  std::vector<bool> live(mask.shape().queries);
  for (int64_t plane = 0; plane < mask.shape().planes(); ++plane) {
    const auto ids = mask.strip_ids(plane);
    for (size_t query = 0; query < live.size(); ++query) {
      if (of_strip[ids[query / piece_tokens]][query % piece_tokens] != 0) live[query] = true;
    }
  }
  return live;
}

Peeled peel(const Mask& mask) {
  const double least_pairs = std::min(2 * usual_pairs(mask), piece_pairs / 2.0);
  MaskBuilder builder(mask.shape());
  for (int64_t plane = 0; plane < mask.shape().planes(); ++plane) {
    for (const uint32_t id : mask.strip_ids(plane)) builder.add_strip(dense_area(mask, mask.runs(id), least_pairs));
  }
  const Mask area = std::move(builder).finish();
  return {area, intersect(mask, area), intersect(mask, complement(area))};
}

}  // namespace ziggs
