#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "schedule/records.hpp"
#include "schedule/token_masks.hpp"

namespace ziggs {

/// Where a step lies in its pool's planes, and the mask's pieces there.
struct StepTile {
  std::array<Place, max_job_strips> strips{};
  std::array<uint32_t, max_load_pieces> key_pieces{};
  StepPieces pieces{};
};

/// Writes the tile lists (kernels/records.h) of one pool's steps.
class TileLister {
 public:
  /// `mask` is the program's, and `planes` has one for each pooled head. It adds to the records' listed pairs.
  TileLister(const Workload& workload, const Mask& mask, std::vector<int64_t> planes, Records& records);

  std::vector<uint32_t> list(const StepTile& tile);

 private:
  /// In elements from the pool's first block.
  [[nodiscard]] int64_t offset(Place strip, uint32_t key_piece, int row, int column) const;
  void list_pairs(Place strip, uint32_t key_piece, const Piece& piece);

  const Workload& workload_;
  const Mask& mask_;
  KernelShape shape_;
  std::vector<int64_t> planes_;
  std::vector<int64_t> first_elements_;
  Records& records_;
};

/// Where the dead pieces of live blocks start in a whole sparse operand, whose blocks are whole pieces.
std::vector<uint64_t> dead_pieces(const Workload& workload);

}  // namespace ziggs
