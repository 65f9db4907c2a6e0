#include "cpu/backward.hpp"

#include <cmath>
#include <functional>

#include "cpu/elements.hpp"
#include "cpu/scores.hpp"
#include "support/parallel.hpp"

namespace ziggs {
namespace {

/// One step of either pass. Its matrices have a row for each query.
struct Step {
  std::span<const SlotStrip> key_strips;
  std::vector<int64_t> rows;  ///< Among the group's queries, or -1 for a query that has no live pair here.
  Matrix queries;
  Matrix to_out;
  Matrix keys;
  StepScores scores;
  Matrix weights;  ///< Before the notes' factors.
  Matrix to_weights;
};

/// A pass over one key/value head of one batch item and its group of query heads, in fp32.
class HeadPass {
 public:
  HeadPass(const Records& records, const Operands& operands, int64_t item, int64_t kv_head,
           std::span<const Work* const> tasks)
      : records_(records),
        operands_(operands),
        gradients_(operands.gradients),
        tasks_(tasks),
        item_(item),
        kv_head_(kv_head),
        group_(operands.held.shape[1] / operands.keys.shape[1]),
        queries_(operands.held.shape[2]),
        first_row_((item * operands.held.shape[1] + kv_head * group_) * queries_) {}

  /// Also adds each query head's share of the sink logits' gradient to `sinks`, which is [batch, heads].
  void run_for_queries(std::span<double> sinks) const {
    write_notes(sinks);
    Matrix sums = Matrix::Zero(group_ * queries_, operands_.held.shape[3]);
    for_each_step([&](Step& step) {
      const Matrix to_queries = to_products(step) * step.keys;
      for (int64_t row = 0; row < to_queries.rows(); ++row) {
        if (step.rows[row] >= 0) sums.row(step.rows[row]) += to_queries.row(row);
      }
    });
    for (int64_t row = 0; row < sums.rows(); ++row) {
      write_row(gradients_.q, item_, head_of(row), row % queries_, row_of(sums, row));
    }
  }

  void run_for_keys() const {
    Matrix key_sums = Matrix::Zero(operands_.keys.shape[2], operands_.keys.shape[3]);
    Matrix value_sums = Matrix::Zero(key_sums.rows(), operands_.values.shape[3]);
    for_each_step([&](Step& step) {
      const Matrix to_keys = to_products(step).transpose() * step.queries;
      const Matrix to_values = step.weights.transpose() * step.to_out;
      for (int64_t row = 0; row < to_keys.rows(); ++row) {
        const int64_t key = token_at(step.key_strips, row);
        if (key >= key_sums.rows()) continue;
        key_sums.row(key) += to_keys.row(row);
        value_sums.row(key) += to_values.row(row);
      }
    });
    for (int64_t key = 0; key < key_sums.rows(); ++key) {
      write_row(gradients_.k, item_, kv_head_, key, row_of(key_sums, key));
      write_row(gradients_.v, item_, kv_head_, key, row_of(value_sums, key));
    }
  }

 private:
  [[nodiscard]] int64_t head_of(int64_t row) const { return kv_head_ * group_ + row / queries_; }
  [[nodiscard]] QueryNotes notes_of(int64_t row) const { return {operands_, item_, head_of(row), row % queries_}; }

  /// Where a GPU estimates the centres and then corrects them, this takes a sweep of its own.
  void write_notes(std::span<double> sinks) const {
    std::vector<double> weights(group_ * queries_);
    std::vector<double> centres(weights.size());
    for_each_step([&](const Step& step) {
      for (int64_t row = 0; row < step.weights.rows(); ++row) {
        for (int64_t column = 0; step.rows[row] >= 0 && column < step.weights.cols(); ++column) {
          const double weight = step.weights(row, column);
          weights[step.rows[row]] += weight;
          centres[step.rows[row]] += weight * step.to_weights(row, column);
        }
      }
    });
    const float* logits = operands_.options.sink_logits;
    for (int64_t row = 0; row < std::ssize(weights); ++row) {
      const float total = operands_.log_sum_exp[first_row_ + row];
      if (total == -INFINITY) continue;
      const double sink = logits == nullptr ? 0 : std::exp(logits[head_of(row)] - total);
      const double factor = 1 / (weights[row] + sink);
      const double wanted = gradients_.log_sum_exp == nullptr ? 0 : gradients_.log_sum_exp[first_row_ + row];
      const QueryNotes notes = notes_of(row);
      notes.centre = static_cast<float>(centres[row] * factor - wanted);
      notes.factor = static_cast<float>(factor);
      sinks[(first_row_ + row) / queries_] -= sink * factor * notes.centre;
    }
  }

  void for_each_step(const std::function<void(Step&)>& visit) const {
    const bool holds_keys = records_.shape.step == StepKind::key_gradients;
    for (const Work* work : tasks_) {
      const ReplayedTask task = replay_task(records_, work->stretch);
      const uint32_t first_head = holds_keys ? work->origin.streamed_head : work->origin.first_head;
      for (const ReplayedJob& job : task.jobs) {
        for (const ReplayedStep& replayed : job.steps) {
          const auto& streamed = task.loads[replayed.load];
          Step step = make_step(work->origin, first_head, holds_keys ? streamed : job.held,
                                holds_keys ? job.held : streamed, replayed.entry);
          visit(step);
        }
      }
    }
  }

  [[nodiscard]] Step make_step(const Origin& origin, uint32_t first_head, std::span<const SlotStrip> query_strips,
                               std::span<const SlotStrip> key_strips, Entry entry) const {
    const TokenRange* ranges = operands_.options.key_ranges;
    const Matrix queries = load_slot(operands_.held, item_, first_head, query_strips);
    const Matrix keys = load_slot(operands_.keys, item_, kv_head_, key_strips, ranges);
    Step step{key_strips, std::vector<int64_t>(queries.rows(), -1),
              queries,    load_slot(gradients_.out, item_, first_head, query_strips),
              keys,       StepScores(records_, operands_, origin, query_strips, key_strips, entry, queries, keys)};
    const Matrix& scores = step.scores.scores;
    step.weights.setZero(scores.rows(), scores.cols());
    for (int64_t row = 0; row < scores.rows(); ++row) {
      // A query with no key may hold NaN, which a weight of 0 would not keep from the keys' gradients.
      if ((scores.row(row).array() == -INFINITY).all()) {
        step.queries.row(row).setZero();
        step.to_out.row(row).setZero();
        continue;
      }
      const int64_t head = first_head + query_strips[row / piece_tokens].place.head();
      step.rows[row] = head % group_ * queries_ + token_at(query_strips, row);
      const float total = operands_.log_sum_exp[first_row_ + step.rows[row]];
      step.weights.row(row) = scores.row(row).unaryExpr([&](float score) { return std::exp(score - total); });
    }
    step.to_weights = scaled_products(step.to_out, load_slot(operands_.values, item_, kv_head_, key_strips, ranges), 1);
    step.to_weights.array() *= step.scores.kept.array();
    return step;
  }

  /// The gradient of each product of a query and a key. It leaves the weights as the values saw them.
  Matrix to_products(Step& step) const {
    Matrix result = Matrix::Zero(step.weights.rows(), step.weights.cols());
    for (int64_t row = 0; row < result.rows(); ++row) {
      if (step.rows[row] < 0) continue;
      const QueryNotes notes = notes_of(step.rows[row]);
      for (int64_t column = 0; column < result.cols(); ++column) {
        const float weight = step.weights(row, column) * notes.factor;
        if (weight == 0) continue;  // A held key that is never attended may hold NaN.
        result(row, column) = weight * (step.to_weights(row, column) - notes.centre) * step.scores.slopes(row, column);
        step.weights(row, column) = rounded(operands_.out.dtype, weight) * step.scores.kept(row, column);
      }
    }
    return result;
  }

  const Records& records_;
  const Operands& operands_;
  const AttentionGradients& gradients_;
  std::span<const Work* const> tasks_;
  int64_t item_;
  int64_t kv_head_;
  int64_t group_;
  int64_t queries_;
  int64_t first_row_;  ///< Where the group's queries start in the log-sum-exp.
};

}  // namespace

void run_backward_on_cpu(const Records& records, const Launch& launch, const Operands& operands) {
  const bool holds_keys = records.shape.step == StepKind::key_gradients;
  const int64_t batch = operands.held.shape[0];
  const int64_t heads = operands.held.shape[1];
  const int64_t kv_heads = operands.keys.shape[1];
  std::vector<std::vector<const Work*>> tasks(batch * kv_heads);
  for (const Work& work : launch.work) {
    const Origin& origin = work.origin;
    const int64_t kv_head = holds_keys ? origin.first_head : origin.streamed_head;
    if (origin.first_element == 0) tasks[origin.item * kv_heads + kv_head].push_back(&work);
  }
  std::vector<double> sinks(batch * heads);
  parallel_for(tasks.size(), [&](size_t index) {
    const auto at = static_cast<int64_t>(index);
    const HeadPass pass(records, operands, at / kv_heads, at % kv_heads, tasks[index]);
    holds_keys ? pass.run_for_keys() : pass.run_for_queries(sinks);
  });
  for (int64_t head = 0; !holds_keys && operands.gradients.sink_logits != nullptr && head < heads; ++head) {
    double sum = 0;
    for (int64_t item = 0; item < batch; ++item) sum += sinks[item * heads + head];
    operands.gradients.sink_logits[head] = static_cast<float>(sum);
  }
}

}  // namespace ziggs
