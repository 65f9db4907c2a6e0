#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "schedule/columns.hpp"
#include "schedule/order.hpp"

namespace ziggs {

/// A segment and its live columns.
struct Row {
  Segment segment;
  ColumnSet columns;
};

/// The rows that will make one job.
struct Bundle {
  std::vector<const Row*> rows;
  ColumnSet columns;
};

/// The rows that will make one task.
struct Group {
  std::vector<std::vector<Segment>> bundles;
  Demand demand;
  std::vector<uint32_t> columns;  ///< The position of each of the demand's columns.
};

/// The most live blocks, of a recipe's row by its column, that a mask's distinct pools may have in all.
inline constexpr int64_t max_live_blocks = int64_t{1} << 28;

/// The live blocks that the recipe would have to schedule, or a little fewer if some are partly empty.
int64_t live_blocks(const Mask& mask, const Recipe& recipe);

/// Throws InputError past `max_live_blocks`.
void check_size(const Mask& mask, const Recipe& recipe);

/// The rows of a pool, with the long ones split. Their segments come first, those with like ranges together.
std::vector<Row> split_rows(const Mask& mask, int64_t pool, const Recipe& recipe);

/// Cuts a pool's rows into *batches* of whole groups. Similar rows are sought within a batch only, so that time grows
/// linearly with the mask.
std::vector<std::span<const Row>> batch_rows(std::span<const Row> rows, const Recipe& recipe);

std::vector<Bundle> bundle_rows(std::span<const Row> batch, const Recipe& recipe);

/// The bundles of each group.
std::vector<std::vector<const Bundle*>> group_bundles(std::span<const Bundle> bundles, const Recipe& recipe);

Group make_group(std::span<const Bundle* const> bundles);

/// For each sheet, the row that takes each row's place once they are bundled and grouped. Rows count as `split_rows`
/// lists them. A sheet's rows stay where they are unless its list names each of them once.
using Seating = std::vector<std::vector<uint32_t>>;

/// All of the steps above, for each sheet.
std::vector<std::vector<Group>> group_sheets(const Mask& mask, std::span<const uint32_t> sheet_of_pool,
                                             const Recipe& recipe, const Seating& seating = {});

/// Puts the group's rows and columns in place of the order's indices.
Task make_task(Group group, const Order& order);

inline bool is_split(const Segment& segment) { return segment.first_column != 0 || segment.end_column != no_column; }

}  // namespace ziggs
