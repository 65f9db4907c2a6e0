#pragma once

#include <cstdint>
#include <vector>

#include "select/grid.hpp"
#include "ziggs/audit.hpp"

namespace ziggs {

/// One query's attention over the kept blocks, against its dense attention.
struct QueryComparison {
  int64_t query = 0;
  double mass = 0;
  double max_error = 0;
  double squared_error = 0;
  double squared_output = 0;  ///< Of dense attention.
};

/// Compares those queries of one head of a row that can see a key, in float64.
std::vector<QueryComparison> compare_with_dense(const AuditArguments& arguments, const SelectionGrid& grid,
                                                const BlockRow& row, int64_t head, const std::vector<bool>& kept);

/// What a run of attention wrote, in host memory.
struct AttentionResults {
  ConstTensor out;
  const float* log_sum_exp = nullptr;
};

/// The same from finished runs, over the kept blocks and over all.
std::vector<QueryComparison> compare_results(const AttentionResults& sparse, const AttentionResults& dense,
                                             const SelectionGrid& grid, const BlockRow& row, int64_t head);

}  // namespace ziggs
