#include "cpu/executor.hpp"

#include <cmath>
#include <functional>
#include <limits>

#include "cpu/backward.hpp"
#include "cpu/elements.hpp"
#include "cpu/options.hpp"
#include "cpu/scores.hpp"
#include "schedule/tile_lists.hpp"
#include "support/parallel.hpp"

namespace ziggs {
namespace {

/// Rows' unnormalised outputs, with the softmax statistics that they are relative to. SpMM leaves those alone, so its
/// partial results simply add up.
struct Partial {
  Matrix outputs;
  Eigen::VectorXf maxima;
  Eigen::VectorXf sums;

  Partial() = default;
  Partial(int64_t rows, int64_t dim)
      : outputs(Matrix::Zero(rows, dim)),
        maxima(Eigen::VectorXf::Constant(rows, std::numeric_limits<float>::lowest())),
        sums(Eigen::VectorXf::Zero(rows)) {}

  void raise(int64_t row, float maximum) {
    if (maximum <= maxima[row]) return;
    const float factor = std::exp(maxima[row] - maximum);
    outputs.row(row) *= factor;
    sums[row] *= factor;
    maxima[row] = maximum;
  }

  void add(int64_t row, const Partial& other, int64_t other_row) {
    raise(row, other.maxima[other_row]);
    const float factor = std::exp(other.maxima[other_row] - maxima[row]);
    outputs.row(row) += factor * other.outputs.row(other_row);
    sums[row] += factor * other.sums[other_row];
  }
};

class Executor {
 public:
  Executor(const Records& records, const Launch& launch, const Operands& operands)
      : records_(records), shape_(records.shape), operands_(operands), partials_(launch.partials) {}

  void run_task(const Work& work) {
    const ReplayedTask task = replay_task(records_, work.stretch);
    for (const ReplayedJob& job : task.jobs) run_job(task, job, work.origin);
  }

  void run_merge(const Merge& merge) const {
    Partial rows(piece_tokens, partials_[merge.first_partial].outputs.cols());
    for (uint32_t index = 0; index < merge.partials * piece_tokens; ++index) {
      const uint32_t source =
          records_.merge_sources.empty() ? index : records_.merge_sources[merge.first_source + index];
      if (source == no_partial) continue;
      rows.add(index % piece_tokens, partials_[merge.first_partial + source / piece_tokens], source % piece_tokens);
    }
    store(rows, merge.item, merge.head, merge.strip, merge.first_element);
  }

 private:
  void run_job(const ReplayedTask& task, const ReplayedJob& job, const Origin& origin) {
    const Matrix held = load_slot(operands_.held, origin.item, origin.first_head, job.held);
    const ConstTensor values = slice(operands_.values, origin.first_element, shape_.value_dim);
    Partial result(shape_.rows, values.shape[3]);
    for (const ReplayedStep& step : job.steps) {
      const auto& strips = task.loads[step.load];
      const auto load = [&](const ConstTensor& tensor) {
        return load_slot(tensor, origin.item, origin.streamed_head, strips, operands_.options.key_ranges);
      };
      if (shape_.step == StepKind::attention) {
        const StepScores scores(records_, operands_, origin, job.held, strips, step.entry, held, load(operands_.keys));
        result.outputs.noalias() += weigh(scores, result) * load(values);
      } else if (shape_.step == StepKind::sddmm) {
        const Matrix tile = held * load(operands_.keys).transpose() * operands_.scale;
        for_each_sparse(step, origin, operands_.out, [&](int row, int column, bool live, int64_t offset) {
          write_element(operands_.out, offset, live ? tile(row, column) : 0);
        });
      } else {
        Matrix tile = Matrix::Zero(shape_.rows, shape_.keys);
        for_each_sparse(step, origin, operands_.sparse, [&](int row, int column, bool live, int64_t offset) {
          if (live) tile(row, column) = read_element(operands_.sparse, offset);
        });
        result.outputs.noalias() += tile * load(values);
      }
    }
    for (int strip = 0; shape_.step != StepKind::sddmm && strip < shape_.strips(); ++strip) {
      const auto [place, partial] = job.destinations[strip];
      Partial rows(piece_tokens, values.shape[3]);
      for (int row = 0; row < piece_tokens; ++row) rows.add(row, result, strip * piece_tokens + row);
      if (partial == no_partial) {
        store(rows, origin.item, origin.first_head + place.head(), place.strip(), origin.first_element);
      } else {
        partials_[origin.first_partial + partial] = std::move(rows);
      }
    }
  }

  /// Calls `visit(row, column, live, offset)` for each element of the sparse operand that a step touches.
  void for_each_sparse(const ReplayedStep& step, const Origin& origin, const ConstTensor& sparse,
                       const std::function<void(int, int, bool, int64_t)>& visit) const {
    const int64_t block = sparse.shape[3];
    const int64_t first = sparse.offset(origin.item, 0, 0) + static_cast<int64_t>(origin.first_block) * block * block;
    std::vector<uint32_t> list = step.tile_list;
    for_each_pair(records_, step.entry, [&](int row, int column, bool live) {
      uint32_t* words = &list[static_cast<size_t>(row / piece_tokens) * shape_.key_pieces()];
      if (shape_.listed) {
        if (live) visit(row, column, true, first + records_.listed_pairs[words[0]++]);
      } else if (const uint32_t piece = words[column / piece_tokens]; piece != no_piece) {
        const auto [down, across] = shape_.sparse_transposed ? std::pair(column, row) : std::pair(row, column);
        visit(row, column, live, first + int64_t{piece} * 16 + down % piece_tokens * block + across % piece_tokens);
      }
    });
  }

  /// Turns scores into weights, rounded as the engine would take them.
  Matrix weigh(const StepScores& step, Partial& result) const {
    Matrix weights = step.scores;
    for (int64_t row = 0; row < weights.rows(); ++row) {
      result.raise(row, weights.row(row).maxCoeff());
      for (float& score : weights.row(row)) {
        const float weight = std::exp(score - result.maxima[row]);
        result.sums[row] += weight;
        score = rounded(operands_.out.dtype, weight);
      }
    }
    return weights.cwiseProduct(step.kept);
  }

  void store(Partial& rows, int64_t item, int64_t head, int64_t strip, int64_t first_element) const {
    const Tensor out = slice(operands_.out, first_element, shape_.value_dim);
    const Axes& shape = out.shape;
    for (int64_t row = 0; row < piece_tokens && strip * piece_tokens + row < shape[2]; ++row) {
      const int64_t token = token_at(records_.held_order, strip, row);
      const AttentionOptions& options = operands_.options;
      if (options.sink_logits != nullptr && !is_padding(options.query_ranges, item, token)) {
        rows.raise(row, options.sink_logits[head]);
        rows.sums[row] += std::exp(options.sink_logits[head] - rows.maxima[row]);
      }
      const float sum = rows.sums[row];
      if (shape_.step == StepKind::attention) rows.outputs.row(row) *= sum == 0 ? 0 : 1 / sum;
      if (operands_.bias != nullptr) rows.outputs.row(row).array() += read_element({operands_.bias, out.dtype}, token);
      write_row(out, item, head, token, row_of(rows.outputs, row));
      if (operands_.log_sum_exp != nullptr && first_element == 0) {
        operands_.log_sum_exp[(item * shape[1] + head) * shape[2] + token] = rows.maxima[row] + std::log(sum);
      }
    }
  }

  const Records& records_;
  KernelShape shape_;
  const Operands& operands_;
  std::vector<Partial> partials_;
};

/// Zeroes what no step of SDDMM writes.
void zero_dead_pairs(const Workload& workload, bool listed, const Tensor& out) {
  if (listed) {
    for (int64_t offset = 0; offset < out.elements(); ++offset) write_element(out, offset, 0);
    return;
  }
  for (const uint64_t piece : dead_pieces(workload)) {
    for (int64_t pair = 0; pair < int64_t{piece_tokens} * piece_tokens; ++pair) {
      write_element(out, static_cast<int64_t>(piece) + pair / piece_tokens * out.shape[3] + pair % piece_tokens, 0);
    }
  }
}

}  // namespace

CpuProgram::CpuProgram(std::shared_ptr<const Workload> workload, const Program& program)
    : workload_(std::move(workload)),
      records_(build_records(*workload_, program)),
      launch_(build_launch(records_, program, *workload_)) {}

void CpuProgram::check(const Operands& operands) const {
  check_operands(operands, workload_->goal.operation, contiguous_operands(*workload_));
}

void CpuProgram::run(const Operands& operands) const {
  check(operands);
  if (records_.shape.backward()) return run_backward_on_cpu(records_, launch_, operands);
  if (records_.shape.step == StepKind::sddmm) zero_dead_pairs(*workload_, records_.shape.listed, operands.out);
  Executor executor(records_, launch_, operands);
  parallel_for(launch_.blocks, [&](size_t node) {
    do {
      executor.run_task(launch_.work[node]);
      node = launch_.work[node].stretch.next;
    } while (node != 0);
  });
  parallel_for(launch_.merges.size(), [&](size_t merge) { executor.run_merge(launch_.merges[merge]); });
}

}  // namespace ziggs
