#include "cpu/scores.hpp"

#include <cmath>

#include "cpu/options.hpp"

namespace ziggs {

Matrix scaled_products(const Matrix& left, const Matrix& right, double scale) {
  return (left.cast<double>() * right.transpose().cast<double>() * scale).cast<float>();
}

StepScores::StepScores(const Records& records, const Operands& operands, const Origin& origin,
                       std::span<const SlotStrip> query_strips, std::span<const SlotStrip> key_strips, Entry entry,
                       const Matrix& queries, const Matrix& keys)
    : scores(scaled_products(queries, keys, operands.scale)),
      slopes(Matrix::Constant(scores.rows(), scores.cols(), operands.scale)),
      kept(Matrix::Ones(scores.rows(), scores.cols())) {
  const AttentionOptions& options = operands.options;
  const bool holds_keys = records.shape.step == StepKind::key_gradients;
  const uint32_t first_head = holds_keys ? origin.streamed_head : origin.first_head;
  if (options.soft_cap > 0) {
    scores = (scores / options.soft_cap).unaryExpr([](float score) { return std::tanh(score); });
    slopes.array() *= 1 - scores.array().square();
    scores *= options.soft_cap;
  }
  for (int64_t row = 0; row < scores.rows(); ++row) {
    const int64_t query = token_at(query_strips, row);
    if (query >= operands.held.shape[2] || is_padding(options.query_ranges, origin.item, query)) {
      scores.row(row).setConstant(-INFINITY);
    } else if (options.features() != AttentionFeatures{}) {
      const QueryOptions own(options, origin.item, first_head + query_strips[row / piece_tokens].place.head(), query);
      for (int64_t column = 0; column < scores.cols(); ++column) {
        const int64_t key = token_at(key_strips, column);
        float& score = scores(row, column);
        score = is_padding(options.key_ranges, origin.item, key) ? -INFINITY : score + own.bias(key);
        kept(row, column) = own.kept(key);
      }
    }
  }
  if (!entry.masked()) return;
  for_each_pair(records, entry, [&](int row, int column, bool live) {
    if (!live) (holds_keys ? scores(column, row) : scores(row, column)) = -INFINITY;
  });
}

}  // namespace ziggs
