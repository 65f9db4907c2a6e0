#pragma once

#include "cpu/operands.hpp"
#include "cpu/tiles.hpp"

namespace ziggs {

/// left times the transpose of right, rounded once, so that it does not matter which of them is held. In fp32 the error
/// bound has no room for a sum whose order is less lucky than the baseline's.
Matrix scaled_products(const Matrix& left, const Matrix& right, double scale);

/// One step of attention, which the forward and the backward pass must see alike.
struct StepScores {
  /// `queries` and `keys` are the loaded rows of their strips. The results have a row for each query, even if it is the
  /// keys that are held.
  StepScores(const Records& records, const Operands& operands, const Origin& origin,
             std::span<const SlotStrip> query_strips, std::span<const SlotStrip> key_strips, Entry entry,
             const Matrix& queries, const Matrix& keys);

  Matrix scores;  ///< Scaled, capped and biased. Dead and padded pairs have minus infinity.
  Matrix slopes;  ///< The derivative of each score by its product of query and key.
  Matrix kept;    ///< What dropout multiplies each weight by.
};

}  // namespace ziggs
