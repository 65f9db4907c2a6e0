#include "schedule/group.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "schedule/cluster.hpp"
#include "schedule/gather.hpp"
#include "schedule/pools.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr size_t batch_size = 1024;

/// Cuts the row into the fewest segments of at most `most` columns, which fill whole loads where they can.
void split_row(const Row& row, int most, int width, std::vector<Row>& segments) {
  const int count = count_columns(row.columns);
  const int length = std::min(most, round_up(ceil_div(count, ceil_div(count, most)), width));
  int placed = 0;
  segments.push_back({row.segment, {}});
  for_each_column(row.columns, [&](uint32_t column) {
    if (placed > 0 && placed % length == 0) {
      segments.back().segment.end_column = column;
      segments.push_back({{row.segment.head, row.segment.row, column, no_column}, {}});
    }
    append_column(segments.back().columns, column);
    ++placed;
  });
}

/// Cuts the items into parts of `size`, the last of which may be short.
template <class Item>
std::vector<std::vector<const Item*>> partition(std::span<const Item> items, size_t size, size_t wave, bool similar) {
  std::vector<uint32_t> order(items.size());
  std::ranges::iota(order, 0);
  if (similar && size > 1) {
    std::vector<const ColumnSet*> sets;
    for (const Item& item : items) sets.push_back(&item.columns);
    order = cluster_sets(sets, size, wave);
  }
  std::vector<std::vector<const Item*>> parts(ceil_div(items.size(), size));
  for (size_t at = 0; at < order.size(); ++at) parts[at / size].push_back(&items[order[at]]);
  return parts;
}

Bundle make_bundle(std::vector<const Row*> rows) {
  std::ranges::sort(rows);
  Bundle bundle{.rows = std::move(rows), .columns = {}};
  for (const Row* row : bundle.rows) bundle.columns = unite(bundle.columns, row->columns);
  return bundle;
}

std::vector<Group> group_pool(const Mask& mask, int64_t pool, const Recipe& recipe,
                              const std::vector<uint32_t>& seats) {
  const std::vector<Row> rows = split_rows(mask, pool, recipe);
  const bool reseats = names_each_once(seats, rows.size());
  const auto batches = batch_rows(rows, recipe);
  std::vector<std::vector<Group>> of_batch(batches.size());
  parallel_for(batches.size(), [&](size_t batch) {
    std::vector<Bundle> bundles = bundle_rows(batches[batch], recipe);
    const auto groups = group_bundles(bundles, recipe);
    for (Bundle& bundle : std::span(bundles).first(reseats ? bundles.size() : 0)) {
      for (const Row*& row : bundle.rows) row = &rows[seats[row - rows.data()]];
      bundle = make_bundle(std::move(bundle.rows));
    }
    for (const auto& members : groups) of_batch[batch].push_back(make_group(members));
  });
  std::vector<Group> groups;
  for (auto& some : of_batch) std::ranges::move(some, std::back_inserter(groups));
  return groups;
}

}  // namespace

int64_t live_blocks(const Mask& mask, const Recipe& recipe) {
  const Pools pools(mask.shape(), recipe.pooled_heads);
  const std::vector<int64_t> of_plane = live_pieces(mask);
  int64_t pieces = 0;
  for (const int64_t pool : first_pools(number_equal_pools(mask, recipe.pooled_heads))) {
    for (int head = 0; head < recipe.pooled_heads; ++head) pieces += of_plane[pools.plane(pool, head)];
  }
  return pieces / (recipe.row_tokens() / piece_tokens) / (recipe.column_tokens() / piece_tokens);
}

void check_size(const Mask& mask, const Recipe& recipe) {
  if (const int64_t blocks = live_blocks(mask, recipe); blocks > max_live_blocks) {
    refuse("the mask has ", blocks, " live blocks of ", recipe.row_tokens(), " x ", recipe.column_tokens(),
           " tokens in its distinct heads, but at most ", max_live_blocks, " can be scheduled.");
  }
}

std::vector<Row> split_rows(const Mask& mask, int64_t pool, const Recipe& recipe) {
  const Pools pools(mask.shape(), recipe.pooled_heads);
  const auto count = static_cast<uint32_t>(ceil_div(mask.shape().queries, recipe.row_tokens()));
  std::vector<Row> rows;
  std::vector<Row> whole;
  for (uint32_t index = 0; index < count; ++index) {
    for (uint32_t head = 0; head < static_cast<uint32_t>(recipe.pooled_heads); ++head) {
      const auto strips = row_strips(mask, pools.plane(pool, head), index, recipe.row_tokens());
      Row row{{.head = head, .row = index}, live_columns(mask, strips, recipe.column_tokens())};
      if (recipe.split_columns > 0 && count_columns(row.columns) > recipe.split_columns) {
        split_row(row, recipe.split_columns, recipe.columns_per_load(), rows);
      } else {
        whole.push_back(std::move(row));
      }
    }
  }
  std::ranges::stable_sort(rows, {}, [](const Row& row) { return row.segment.first_column; });
  std::ranges::move(whole, std::back_inserter(rows));
  return rows;
}

std::vector<std::span<const Row>> batch_rows(std::span<const Row> rows, const Recipe& recipe) {
  const size_t group_rows = static_cast<size_t>(recipe.group_jobs) * recipe.rows_per_job();
  std::vector<std::span<const Row>> batches;
  for (size_t left = ceil_div(rows.size(), batch_size); !rows.empty(); --left) {
    const size_t size = std::min(rows.size(), round_up(ceil_div(rows.size(), left), group_rows));
    batches.push_back(rows.first(size));
    rows = rows.subspan(size);
  }
  return batches;
}

std::vector<Bundle> bundle_rows(std::span<const Row> batch, const Recipe& recipe) {
  std::vector<Bundle> bundles;
  for (auto& rows : partition(batch, recipe.rows_per_job(), recipe.rows_per_job(), recipe.by_similarity)) {
    bundles.push_back(make_bundle(std::move(rows)));
  }
  std::ranges::sort(bundles, {}, [](const Bundle& bundle) { return bundle.rows.front(); });
  return bundles;
}

std::vector<std::vector<const Bundle*>> group_bundles(std::span<const Bundle> bundles, const Recipe& recipe) {
  return partition(bundles, recipe.group_jobs, recipe.kernel.consumers, recipe.by_similarity);
}

Group make_group(std::span<const Bundle* const> bundles) {
  struct Column {
    uint64_t users = 0;
    uint32_t rows = 0;  ///< A hash of the rows that need it, so that a load's columns are dead for the same rows.
    uint32_t position = 0;
  };
  ColumnSet all;
  for (const Bundle* bundle : bundles) all = unite(all, bundle->columns);
  std::vector<Column> columns;
  std::vector<uint32_t> before_word;
  for (const ColumnWord& word : all) {
    before_word.push_back(columns.size());
    for_each_bit(word.bits, [&](int low) { columns.push_back({.position = word.index * 64 + low}); });
  }

  Group group;
  for (const Bundle* bundle : bundles) {
    const uint64_t user = bit(group.bundles.size());
    std::vector<Segment>& segments = group.bundles.emplace_back();
    for (const Row* row : bundle->rows) {
      segments.push_back(row->segment);
      size_t at = 0;
      for (const ColumnWord& word : row->columns) {
        while (all[at].index != word.index) ++at;
        for_each_bit(word.bits, [&](int low) {
          Column& column = columns[before_word[at] + std::popcount(all[at].bits & (bit(low) - 1))];
          column.users |= user;
          column.rows = column.rows * 5 + segments.size();
        });
      }
    }
  }
  std::ranges::sort(columns, {}, [](const Column& each) { return std::tuple(each.users, each.rows, each.position); });
  group.demand.bundles = bundles.size();
  group.demand.users.reserve(columns.size());
  group.columns.reserve(columns.size());
  for (const Column& column : columns) {
    group.demand.users.push_back(column.users);
    group.columns.push_back(column.position);
  }
  return group;
}

std::vector<std::vector<Group>> group_sheets(const Mask& mask, std::span<const uint32_t> sheet_of_pool,
                                             const Recipe& recipe, const Seating& seating) {
  const std::vector<int64_t> pools = first_pools(sheet_of_pool);
  std::vector<std::vector<Group>> sheets(pools.size());
  parallel_for(sheets.size(), [&](size_t sheet) {
    sheets[sheet] =
        group_pool(mask, pools[sheet], recipe, sheet < seating.size() ? seating[sheet] : std::vector<uint32_t>{});
  });
  return sheets;
}

Task make_task(Group group, const Order& order) {
  Task task{.jobs = {}, .columns = order.columns, .users = order.users};
  for (const OrderedJob& job : order.jobs)
    task.jobs.push_back({std::move(group.bundles[job.bundle]), job.consumer, job.start});
  for (uint32_t& column : task.columns) column = column == no_column ? no_column : group.columns[column];
  return task;
}

}  // namespace ziggs
