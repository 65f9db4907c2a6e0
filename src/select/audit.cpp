#include "select/audit.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/arguments.hpp"
#include "select/selector.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

/// Counts over one or more rows, for two selections. Forced blocks are left out.
struct Agreement {
  int64_t rows = 0;
  int64_t changed_rows = 0;
  int64_t blocks = 0;  ///< That either keeps.
  int64_t changed_blocks = 0;

  void add(const Agreement& other) {
    rows += other.rows;
    changed_rows += other.changed_rows;
    blocks += other.blocks;
    changed_blocks += other.changed_blocks;
  }

  [[nodiscard]] SelectionStability stability() const {
    const auto unchanged = [](double changed, double all) { return all == 0 ? 1 : 1 - changed / all; };
    return {unchanged(changed_rows, rows), unchanged(changed_blocks, blocks)};
  }
};

Agreement agreement(const SelectionGrid& grid, const BlockRow& row, const std::vector<bool>& kept,
                    const std::vector<bool>& other) {
  const SelectionOptions& options = grid.options();
  const int64_t most = std::min<int64_t>(row.visible, options.top_k.value_or(options.shortlist.value_or(row.visible)));
  const bool has_choice = row.forced() < most && (most < row.visible || options.mass.value_or(1) < 1);
  if (!has_choice) return {};
  Agreement result{.rows = 1, .changed_rows = kept != other, .blocks = -row.forced()};
  for (int64_t column = 0; column < row.visible; ++column) {
    result.blocks += kept[column] || other[column];
    result.changed_blocks += kept[column] != other[column];
  }
  return result;
}

/// What one row adds to the audit. Rows are summed in order afterwards, so the thread count changes no bit.
struct RowAudit {
  int64_t kept_blocks = 0;
  Agreement bf16;
  Agreement int8;
  std::vector<std::vector<QueryComparison>> heads;
};

/// NaN is worse than any number, and no worse than another NaN.
bool is_worse(double loss, double than) { return !std::isnan(than) && !(loss <= than); }

Audit sum_rows(const SelectionGrid& grid, const std::vector<RowAudit>& rows) {
  Audit audit;
  Agreement bf16;
  Agreement int8;
  QueryComparison sum;
  int64_t queries = 0;
  for (int64_t number = 0; number < grid.rows(); ++number) {
    const BlockRow row = grid.row(number);
    audit.visible_blocks += row.visible * grid.sharing_heads();
    audit.kept_blocks += rows[number].kept_blocks * grid.sharing_heads();
    bf16.add(rows[number].bf16);
    int8.add(rows[number].int8);
    for (int64_t head = 0; head < grid.sharing_heads(); ++head) {
      for (const QueryComparison& query : rows[number].heads[head]) {
        if (queries++ == 0 || is_worse(-query.mass, -audit.worst_mass)) {
          audit.worst_mass = query.mass;
          audit.worst_query = {row.item, row.first_head + head, query.query};
        }
        if (is_worse(query.max_error, audit.max_error)) audit.max_error = query.max_error;
        sum.mass += query.mass;
        sum.squared_error += query.squared_error;
        sum.squared_output += query.squared_output;
      }
    }
  }
  if (queries > 0) audit.mean_mass = sum.mass / static_cast<double>(queries);
  if (sum.squared_error != 0) audit.relative_error = std::sqrt(sum.squared_error / sum.squared_output);
  audit.bf16 = bf16.stability();
  audit.int8 = int8.stability();
  return audit;
}

void write_head(const AuditArguments& arguments, const SelectionGrid& grid, const BlockRow& row, int64_t head,
                const std::vector<bool>& kept, const std::vector<QueryComparison>& queries) {
  if (arguments.dropped != nullptr) {
    bool* dropped = arguments.dropped + grid.offset(row, head);
    for (int64_t column = 0; column < std::ssize(kept); ++column)
      dropped[column] = column < row.visible && !kept[column];
  }
  if (arguments.mass != nullptr) {
    float* mass = arguments.mass + (row.item * arguments.q.shape[1] + head) * arguments.q.shape[2];
    std::fill(mass + row.queries.begin, mass + row.queries.end, 1.0F);
    for (const QueryComparison& query : queries) mass[query.query] = static_cast<float>(query.mass);
  }
}

}  // namespace

SelectionGrid audit_grid(const AuditArguments& arguments, const SelectionOptions& options) {
  const ConstTensor& q = arguments.q;
  const ConstTensor& k = arguments.k;
  const ConstTensor& v = arguments.v;
  SelectionGrid grid(q.shape, k.shape, options);
  if (v.shape != Axes{k.shape[0], k.shape[1], k.shape[2], v.shape[3]} || v.shape[3] < 1) {
    refuse("v has the shape ", show(v.shape), " and k has ", show(k.shape),
           ", but they may differ only in the last axis, which may not be empty.");
  }
  check_tensor("v", v, v.shape, q.dtype);
  return grid;
}

Audit sum_up_audit(const AuditArguments& arguments, const SelectionGrid& grid, const RowFindings& findings) {
  const BlockSelector bf16(grid, arguments.q, arguments.k, ScorePrecision::bf16);
  const BlockSelector int8(grid, arguments.q, arguments.k, ScorePrecision::int8);
  std::vector<RowAudit> rows(grid.rows());
  parallel_for(rows.size(), [&](int64_t number) {
    const BlockRow row = grid.row(number);
    const std::vector<bool> kept = findings.kept(row);
    rows[number] = {.kept_blocks = std::ranges::count(kept, true),
                    .bf16 = agreement(grid, row, kept, bf16.choose(row)),
                    .int8 = agreement(grid, row, kept, int8.choose(row))};
    for (int64_t head = row.first_head; head < row.first_head + grid.sharing_heads(); ++head) {
      rows[number].heads.push_back(findings.queries(row, head, kept));
      write_head(arguments, grid, row, head, kept, rows[number].heads.back());
    }
  });
  return sum_rows(grid, rows);
}

Audit audit_on_cpu(const AuditArguments& arguments, const SelectionOptions& options) {
  const SelectionGrid grid = audit_grid(arguments, options);
  const BlockSelector selector(grid, arguments.q, arguments.k);
  return sum_up_audit(arguments, grid,
                      {[&](const BlockRow& row) { return selector.choose(row); },
                       [&](const auto&... row) { return compare_with_dense(arguments, grid, row...); }});
}

}  // namespace ziggs
