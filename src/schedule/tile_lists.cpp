#include "schedule/tile_lists.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace ziggs {
namespace {

uint32_t narrow_place(int64_t place) {
  if (place >= no_piece) {
    refuse("a key/value head's sparse operand is past the limit: 2^36 elements, or 2^32 if the block is not a ",
           "multiple of 16.");
  }
  return static_cast<uint32_t>(place);
}

std::vector<int64_t> dead_pieces_of_plane(const Workload& workload, int64_t plane) {
  const BlockLayout& blocks = *workload.blocks;
  const int64_t side = blocks.block() / piece_tokens;
  const auto strip_ids = workload.mask.strip_ids(plane);
  std::vector<int64_t> dead;
  for (int64_t strip = 0; side > 1 && strip < blocks.block_rows() * side; ++strip) {
    const auto runs = strip < std::ssize(strip_ids) ? workload.mask.runs(strip_ids[strip]) : std::span<const Run>();
    const auto offsets = blocks.row_offsets().subspan(plane * blocks.block_rows() + strip / side);
    auto run = runs.begin();
    for (const int64_t column : blocks.columns().subspan(offsets[0], offsets[1] - offsets[0])) {
      for (int64_t piece = column * side; piece < (column + 1) * side; ++piece) {
        while (run != runs.end() && run->first + run->count <= piece) ++run;
        if (run != runs.end() && run->first <= piece) continue;
        dead.push_back(workload.sparse_offset(plane, strip * piece_tokens, piece * piece_tokens));
      }
    }
  }
  return dead;
}

}  // namespace

TileLister::TileLister(const Workload& workload, const Mask& mask, std::vector<int64_t> planes, Records& records)
    : workload_(workload),
      mask_(mask),
      shape_(records.shape),
      planes_(std::move(planes)),
      first_elements_{0},
      records_(records) {
  const BlockLayout& blocks = *workload.blocks;
  for (const int64_t plane : planes_) {
    const auto offsets = blocks.row_offsets().subspan(plane * blocks.block_rows());
    first_elements_.push_back(first_elements_.back() +
                              (offsets[blocks.block_rows()] - offsets[0]) * blocks.block() * blocks.block());
  }
}

std::vector<uint32_t> TileLister::list(const StepTile& tile) {
  std::vector<uint32_t> words(shape_.tile_list_words(), no_piece);
  for (int strip = 0; strip < shape_.strips(); ++strip) {
    const auto row = std::span(words).subspan(static_cast<size_t>(strip) * shape_.key_pieces());
    if (shape_.listed) row[0] = narrow_place(std::ssize(records_.listed_pairs));
    for (int piece = 0; piece < shape_.key_pieces(); ++piece) {
      const uint32_t id = tile.pieces[strip * max_load_pieces + piece];
      if (id == dead_piece) continue;
      if (shape_.listed) {
        list_pairs(tile.strips[strip], tile.key_pieces[piece], mask_.pieces()[id]);
      } else {
        row[piece] = narrow_place(offset(tile.strips[strip], tile.key_pieces[piece], 0, 0) / 16);
      }
    }
  }
  return words;
}

int64_t TileLister::offset(Place strip, uint32_t key_piece, int row, int column) const {
  return first_elements_[strip.head()] + workload_.sparse_offset(planes_[strip.head()],
                                                                 token_at(records_.held_order, strip.strip(), row),
                                                                 token_at(records_.streamed_order, key_piece, column));
}

void TileLister::list_pairs(Place strip, uint32_t key_piece, const Piece& piece) {
  for_each_fragment_pair([&](int /*element*/, int /*lane*/, int row, int column) {
    if ((piece[row] >> column & 1) != 0)
      records_.listed_pairs.push_back(narrow_place(offset(strip, key_piece, row, column)));
  });
}

std::vector<uint64_t> dead_pieces(const Workload& workload) {
  const Problem& problem = workload.goal.problem;
  const BlockLayout& blocks = *workload.blocks;
  const int64_t item_blocks = blocks.shape(problem.batch, problem.heads)[1];
  std::vector<std::vector<int64_t>> of_plane;
  for (int64_t plane = 0; plane < workload.mask.shape().planes(); ++plane) {
    of_plane.push_back(dead_pieces_of_plane(workload, plane));
  }
  std::vector<uint64_t> places;
  for (int64_t item = 0; item < problem.batch; ++item) {
    for (int64_t head = 0; head < problem.heads; ++head) {
      const int64_t first = (item * item_blocks + blocks.first_block(item, head)) * blocks.block() * blocks.block();
      for (const int64_t place : of_plane[workload.mask.shape().plane(item, head)]) places.push_back(first + place);
    }
  }
  return places;
}

}  // namespace ziggs
