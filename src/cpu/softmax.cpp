#include "cpu/softmax.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "cpu/elements.hpp"
#include "support/math.hpp"

namespace ziggs {
namespace {

void softmax_in_place(std::span<float> scores, double scale) {
  double maximum = -HUGE_VAL;
  for (const float score : scores) {
    if (score != -INFINITY) maximum = std::max(maximum, score * scale);
  }
  double sum = 0;
  for (float& score : scores)
    sum += score = score == -INFINITY ? 0 : static_cast<float>(std::exp(score * scale - maximum));
  for (float& weight : scores) weight = weight == 0 ? 0 : static_cast<float>(weight / sum);
}

/// One query's elements in a sparse operand.
struct SparseQuery {
  const SoftmaxRecords& records;
  const SoftmaxRow& row;
  u32 block_row;
  int64_t item;
  int64_t first_block;

  /// Dead pairs read as `dead`.
  [[nodiscard]] std::vector<float> read(const ConstTensor& tensor, float dead) const {
    const SoftmaxShape shape = records.operand.kernel_shape();
    std::vector<float> values(size_t{row.blocks} * shape.block);
    for (u32 index = 0; index < row.blocks; ++index) {
      const auto part = std::span(values).subspan(size_t{index} * shape.block, shape.block);
      read_row(tensor, item, first_block + index, block_row, part);
      const u32 id = row.first_mask_id == no_mask_ids ? 0 : records.mask_ids.at(row.first_mask_id + index);
      for (int column = 0; column < shape.block; ++column) {
        if (has_bit(records.masks.at(shape.mask_byte(id, block_row, column)), column % 8)) part[column] = dead;
      }
    }
    return values;
  }

  void write(const Tensor& tensor, std::span<const float> values) const {
    for (u32 index = 0; index < row.blocks; ++index) {
      write_row(tensor, item, first_block + index, block_row, values.subspan(index * tensor.shape[3], tensor.shape[3]));
    }
  }
};

void for_each_query(const SoftmaxRecords& records, const std::function<void(const SparseQuery&)>& visit) {
  const SoftmaxOperand& operand = records.operand;
  const auto block = static_cast<u32>(operand.shape[2]);
  for (const SoftmaxGroup& group : records.groups) {
    const u32 queries = std::min<u32>(group.queries, softmax_threads >> group.team_log2);
    for (int64_t copy = 0; copy < operand.item_copies * operand.head_copies; ++copy) {
      for (u32 query = group.first_query; query < group.first_query + queries; ++query) {
        const SoftmaxRow& row = records.rows.at(group.first_row + query / block);
        visit({records, row, query % block, row.item + copy / operand.head_copies,
               row.first_block + copy % operand.head_copies * row.head_blocks});
      }
    }
  }
}

}  // namespace

void run_softmax_on_cpu(const SoftmaxRecords& records, const SoftmaxArguments& arguments) {
  records.operand.check(arguments);
  for_each_query(records, [&](const SparseQuery& query) {
    std::vector<float> scores = query.read(arguments.scores, -INFINITY);
    softmax_in_place(scores, arguments.scale);
    query.write(arguments.out, scores);
  });
}

void run_softmax_backward_on_cpu(const SoftmaxRecords& records, const SoftmaxBackwardArguments& arguments) {
  records.operand.check(arguments);
  for_each_query(records, [&](const SparseQuery& query) {
    const std::vector<float> weights = query.read(arguments.out, 0);
    std::vector<float> gradients = query.read(arguments.grad_out, 0);
    double mean = 0;
    for (size_t at = 0; at < weights.size(); ++at) mean += weights[at] == 0 ? 0 : weights[at] * gradients[at];
    for (size_t at = 0; at < weights.size(); ++at) {
      gradients[at] = weights[at] == 0 ? 0 : static_cast<float>(weights[at] * (gradients[at] - mean) * arguments.scale);
    }
    query.write(arguments.grad_scores, gradients);
  });
}

}  // namespace ziggs
