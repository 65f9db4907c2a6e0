#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu/operands.hpp"

namespace ziggs {

/// The first three axes of an output.
using RowIndex = std::array<int64_t, 3>;

/// One row of an output, worked out straight from the mask. The keys' pass of backward reads the log-sum-exp and the
/// notes, and its row is a key's gradient followed by its value's.
struct ReferenceRow {
  RowIndex index{};
  std::vector<double> output;  ///< In float64. It is empty for a spare block of a sparse output.
  double log_sum_exp = 0;
  /// The largest error of a baseline that works in fp32, and rounds only attention's weights and the output.
  /// Gradients are allowed half as much again.
  double baseline_error = 0;
};

/// Reads the inputs, which are in host memory.
std::vector<ReferenceRow> reference_rows(const Workload& workload, const Operands& operands,
                                         std::span<const RowIndex> indices);

/// The largest error that an output may have on these rows: 1e-5 plus twice the baseline's.
double allowed_error(std::span<const ReferenceRow> rows);

/// The largest error of a row of outputs, or infinity if one is NaN.
double row_error(const ReferenceRow& reference, std::span<const float> output);

}  // namespace ziggs
