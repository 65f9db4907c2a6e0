#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/records.h"
#include "schedule/workload.hpp"

namespace ziggs {

struct PageRange {
  uint32_t first = 0;
  uint32_t count = 0;
};

struct SheetRecords {
  std::vector<PageRange> tasks;
  std::vector<Merge> merges;  ///< For item 0, with heads and partials counted within the pool.
  uint32_t partials = 0;
};

/// A program in the form that the kernels read (kernels/records.h). It serves any batch.
struct Records {
  KernelShape shape{};
  int held_unit_strips = 0;
  int streamed_unit_strips = 0;
  uint32_t streamed_head_strips = 0;  ///< The columns of pieces that each streamed head has in the mask.
  std::vector<std::byte> pages;
  std::vector<uint32_t> token_masks;
  bool has_tile_lists = false;
  std::vector<uint32_t> listed_pairs;
  std::vector<SheetRecords> sheets;
  /// If the shape gathers: the token in each row and each column of a head. The length stands for padding.
  std::vector<uint32_t> held_order;
  std::vector<uint32_t> streamed_order;
  std::vector<uint32_t> merge_sources;
};

inline int64_t token_at(std::span<const uint32_t> order, int64_t strip, int64_t row) {
  return order.empty() ? strip * piece_tokens + row : order[strip * piece_tokens + row];
}

/// Throws InputError if a field of the program is out of range. `check_program` finds the deeper faults.
Records build_records(const Workload& workload, const Program& program);

/// The same for the mask that the program's tasks cover, with no tile lists and no orders of the tokens.
Records build_records(const Mask& mask, const Program& program);

}  // namespace ziggs
