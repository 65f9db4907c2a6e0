#include "cpu/softmax_records.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "cpu/sparse_operand.hpp"
#include "support/hash.hpp"
#include "support/math.hpp"
#include "support/text.hpp"
#include "target/target.hpp"
#include "ziggs/blocks.hpp"

namespace ziggs {
namespace {

using BlockMask = std::vector<unsigned char>;

/// The token mask of each live block of a row of blocks, which is empty for a full block.
std::vector<BlockMask> block_masks(const Mask& mask, const SoftmaxShape& shape, int64_t plane, int64_t first_query,
                                   std::span<const int32_t> columns) {
  const int64_t block = shape.block;
  std::vector<std::vector<Interval>> rows;
  for (int64_t query = first_query; query < std::min(first_query + block, mask.shape().queries); ++query) {
    rows.push_back(mask.row(plane, query));
  }
  const auto for_each_stretch = [&](auto visit) {
    for (u32 row = 0; row < rows.size(); ++row) {
      for (const Interval keys : rows[row]) {
        auto index = std::ranges::lower_bound(columns, keys.begin / block) - columns.begin();
        for (int64_t first = keys.begin / block * block; first < keys.end; first += block) {
          visit(index++, row, std::max<int64_t>(keys.begin - first, 0), std::min(keys.end - first, block));
        }
      }
    }
  };
  std::vector<int64_t> dead_pairs(columns.size(), block * block);
  for_each_stretch([&](int64_t index, u32, int64_t begin, int64_t end) { dead_pairs[index] -= end - begin; });
  std::vector<BlockMask> masks(columns.size());
  for_each_stretch([&](int64_t index, u32 row, int64_t begin, int64_t end) {
    if (dead_pairs[index] == 0) return;
    masks[index].resize(shape.mask_byte(1, 0, 0), UINT8_MAX);
    for (auto column = static_cast<u32>(begin); column < end; ++column) {
      masks[index][shape.mask_byte(0, row, column)] &= ~bit(column % 8);
    }
  });
  return masks;
}

void add_rows(SoftmaxRecords& records, const Mask& mask, const BlockLayout& layout) {
  const SoftmaxShape shape = records.operand.kernel_shape();
  std::unordered_map<BlockMask, u32, RangeHash> ids{{BlockMask{}, 0}};
  records.masks.resize(shape.mask_byte(1, 0, 0));
  for (int64_t plane = 0; plane < mask.shape().planes(); ++plane) {
    const int64_t item = plane / mask.shape().heads;
    const auto offsets = layout.row_offsets().subspan(plane * layout.block_rows(), layout.block_rows() + 1);
    for (int64_t row = 0; row < layout.block_rows(); ++row) {
      const auto columns = layout.columns().subspan(offsets[row], offsets[row + 1] - offsets[row]);
      if (columns.empty()) continue;
      const int64_t first_block = layout.first_block(item, plane % mask.shape().heads) + offsets[row] - offsets[0];
      const std::vector<BlockMask> masks = block_masks(mask, shape, plane, row * shape.block, columns);
      const bool full = std::ranges::all_of(masks, &BlockMask::empty);
      records.rows.push_back({.item = static_cast<u32>(item),
                              .first_block = static_cast<u32>(first_block),
                              .blocks = static_cast<u32>(columns.size()),
                              .head_blocks = static_cast<u32>(offsets.back() - offsets[0]),
                              .first_mask_id = full ? no_mask_ids : static_cast<u32>(records.mask_ids.size())});
      if (full) continue;
      for (const BlockMask& bits : masks) {
        const auto [found, added] = ids.try_emplace(bits, ids.size());
        if (added) records.masks.insert(records.masks.end(), bits.begin(), bits.end());
        records.mask_ids.push_back(found->second);
      }
    }
  }
}

void add_groups(SoftmaxRecords& records) {
  const SoftmaxShape shape = records.operand.kernel_shape();
  // The smallest team that holds the query, but one that reads whole sectors of 32 bytes.
  const auto team = [&](const SoftmaxRow& row) {
    const u32 needed = ceil_div(row.blocks * shape.row_vectors(), shape.held_vectors());
    return std::bit_ceil(
        std::clamp<u32>(needed, std::min(shape.row_vectors(), ceil_div(32, shape.vector_bytes())), softmax_threads));
  };
  std::vector<SoftmaxRow>& rows = records.rows;
  const auto by_length = [&](const SoftmaxRow& row) {
    return std::pair(team(row), team(row) < softmax_threads ? 0 : row.blocks);
  };
  std::ranges::stable_sort(rows, std::greater(), by_length);
  for (auto first = rows.begin(); first != rows.end();) {
    const u32 size = team(*first);
    const auto last = std::find_if(first, rows.end(), [&](const SoftmaxRow& row) { return team(row) != size; });
    const int64_t end = (last - rows.begin()) * shape.block;
    const int64_t teams = softmax_threads / size;
    for (int64_t query = (first - rows.begin()) * shape.block; query < end; query += teams) {
      records.groups.push_back({.first_row = static_cast<u32>(query / shape.block),
                                .first_query = static_cast<u32>(query % shape.block),
                                .queries = static_cast<u32>(std::min(teams, end - query)),
                                .team_log2 = static_cast<u32>(std::countr_zero(size))});
    }
    first = last;
  }
}

void check_scale(float scale) {
  if (!std::isfinite(scale)) refuse("the scale is ", scale, ", but it must be finite.");
}

}  // namespace

void SoftmaxOperand::check(const SoftmaxArguments& arguments) const {
  const auto& [scores, out, scale] = arguments;
  check_sparse_operand("scores", scores, shape, dtype);
  check_sparse_output("out", out, shape, dtype);
  if (scores.data == out.data && out.elements() > 0 && shape[0] > 1 && scores.strides[0] != out.strides[0]) {
    refuse("scores and out are the same memory, but their batch strides are ", scores.strides[0], " and ",
           out.strides[0], ".");
  }
  check_scale(scale);
}

void SoftmaxOperand::check(const SoftmaxBackwardArguments& arguments) const {
  check_sparse_operand("out", arguments.out, shape, dtype);
  check_sparse_operand("grad_out", arguments.grad_out, shape, dtype);
  check_sparse_output("grad_scores", arguments.grad_scores, shape, dtype);
  check_scale(arguments.scale);
}

SoftmaxRecords build_softmax_records(const Schedule& schedule, const Problem& problem) {
  const MaskShape& shape = schedule.mask.shape();
  check_problem({.batch = problem.batch, .heads = problem.heads, .kv_heads = 1}, shape);
  const BlockLayout layout(schedule.mask, schedule.cell_tokens);
  SoftmaxRecords records{.operand = {.shape = layout.shape(problem.batch, problem.heads),
                                     .dtype = problem.dtype,
                                     .item_copies = problem.batch / shape.batch,
                                     .head_copies = problem.heads / shape.heads}};
  add_rows(records, schedule.mask, layout);
  add_groups(records);
  return records;
}

}  // namespace ziggs
