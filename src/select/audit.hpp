#pragma once

#include <functional>
#include <vector>

#include "select/compare.hpp"
#include "select/grid.hpp"
#include "ziggs/audit.hpp"

namespace ziggs {

/// Throws InputError unless the tensors and the options fit each other.
SelectionGrid audit_grid(const AuditArguments& arguments, const SelectionOptions& options);

/// What a device finds out about a block row. Several threads call these at once.
struct RowFindings {
  std::function<std::vector<bool>(const BlockRow&)> kept;
  std::function<std::vector<QueryComparison>(const BlockRow&, int64_t head, const std::vector<bool>& kept)> queries;
};

/// Adds the selections in lower precisions, and sums up. The arguments lie in host memory, and v is not read.
Audit sum_up_audit(const AuditArguments& arguments, const SelectionGrid& grid, const RowFindings& findings);

}  // namespace ziggs
