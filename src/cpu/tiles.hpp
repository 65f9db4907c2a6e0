// A step's tile, as the executor's passes read it from the records.
#pragma once

#include <Eigen/Core>
#include <functional>
#include <span>

#include "schedule/replay.hpp"
#include "ziggs/attention.hpp"

namespace ziggs {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

template <class Rows>
auto row_of(Rows& rows, int64_t row) {
  return std::span(&rows(row, 0), rows.cols());
}

/// The token in a row of a slot.
inline int64_t token_at(std::span<const SlotStrip> strips, int64_t row) {
  const SlotStrip& strip = strips[row / piece_tokens];
  return token_at(strip.order, strip.place.strip(), row % piece_tokens);
}

/// What a loader would put in a slot: zeros for tokens outside the tensor or the item's range, if there are `ranges`.
Matrix load_slot(const ConstTensor& tensor, uint32_t item, uint32_t first_head, std::span<const SlotStrip> strips,
                 const TokenRange* ranges = nullptr);

/// Calls `visit(row, column, live)` for each pair of a step's tile, in the order of the listed pairs.
void for_each_pair(const Records& records, Entry entry, const std::function<void(int, int, bool)>& visit);

}  // namespace ziggs
