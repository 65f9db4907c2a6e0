// Every fitted figure of the cost model is in this file. docs/scheduling.md says what to regenerate after a change.
#include "schedule/cost.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "schedule/columns.hpp"
#include "schedule/gather.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

constexpr double smem_bytes_per_cycle = 128;
constexpr double usable_l2_share = 0.88;
constexpr double least_request_bytes = 64;  // A narrower request to the L2 takes as long.
constexpr double sparse_link_share = 0.5;
constexpr double landing_cycles = 1500;
constexpr double issue_cycles = 40;
constexpr double issue_cycles_per_column = 20;
constexpr double hold_cycles = 250;
constexpr double store_cycles = 550;
constexpr double job_pipe_cycles_per_strip = 150;
/// The share of each other consumer's step that a step waits for, even when the pipe is not the limit.
constexpr double contention = 0.3;
constexpr double launch_overhead_us = 5;
constexpr double merge_overhead_us = 3;
constexpr double gather_slowdown = 1.3;
constexpr double memory_bound_margin = 1.3;
/// Of a simulated step, the share that one which skips pieces takes, and what each live piece adds.
constexpr double skipping_share = 0.2;
constexpr double live_piece_share = 0.31;

/// By `StepKind`. `ziggs-fit --refit` prints an entry.
constexpr std::array<OperationFit, 5> fits{{
    {{{{{3.43, 7.49, 0.892}, {238, 206, 0.309}, 0.25, 1.54},
       {{9.16, 2.61, 1.86}, {309, 53.6, 6.37}, 1, 1.3},
       {{30, 30, 1.8}, {400, 200, 9}, 1, 1}}},
     0.0254,
     1.48},
    {{{{{25, 9, 0.8}, {500, 100, 4}, 0.25, 0.1},
       {{20, 9, 1.95}, {350, 90, 12.5}, 1.0, 1.0},
       {{30, 30, 1.8}, {400, 200, 9}, 1.0, 1.0}}},
     0.4},
    {{{{{25, 6, 1.0}, {1100, 30, 3}, 0.25, 0.1},
       {{17, 4, 1.6}, {700, 30, 8}, 1.0, 1.0},
       {{30, 20, 1.6}, {1000, 100, 8}, 1.0, 1.0}}},
     0.4},
    {{{{{109, 1.83, 0.819}, {183, 295, 0.537}, 0.375, 0.237},
       {{14.6, 7.03, 2.07}, {518, 117, 2.2}, 1.5, 1.04},
       {{30, 30, 1.8}, {400, 200, 9}, 1.5, 1}}},
     0.0256,
     1.31},
    {{{{{27.6, 1.27, 1.41}, {200, 231, 2.26}, 0.5, 0.317},
       {{16.1, 4.84, 2.18}, {214, 92.9, 8.49}, 2, 0.748},
       {{30, 30, 1.8}, {400, 200, 9}, 2, 1}}},
     0.00702,
     1.3},
}};

constexpr double scalar_flop_per_cycle = 256;

/// The bytes of one slice.
OperandBytes slice_bytes(const Goal& goal, const KernelConfig& kernel) {
  Problem slice = goal.problem;
  slice.value_dim = std::min(slice.value_dim, kernel.width);
  if (!is_backward(goal.operation)) return operand_bytes(goal.operation, slice);
  slice.head_dim = std::min(slice.head_dim, kernel.width);
  OperandBytes bytes = operand_bytes(goal.operation, goal.problem);
  bytes.stored = operand_bytes(goal.operation, slice).stored;
  return bytes;
}

/// Backward multiplies a pair once for its scores, and again for what it stores.
double product_dims(const Goal& goal, const OperandBytes& bytes) {
  return static_cast<double>(bytes.streamed + (is_backward(goal.operation) ? bytes.stored : 0)) /
         element_bytes(goal.problem.dtype);
}

/// From 0 to 1. The longer the tasks, the more heads are under way at once. Each half of the L2 keeps its own copy of
/// them, and the held rows and the results pass through.
double l2_overflow(const MaskShape& shape, const Goal& goal, const Recipe& recipe) {
  constexpr double fitting_share = 0.25;
  constexpr double lost_share = 0.4;
  const Problem& problem = goal.problem;
  const double tasks_of_head =
      static_cast<double>(shape.queries) * problem.head_group() / (recipe.kernel.rows * recipe.group_jobs);
  const double heads = std::clamp(goal.target.multiprocessors / tasks_of_head, 1.0,
                                  static_cast<double>(problem.batch) * problem.kv_heads);
  const double share = heads * static_cast<double>(shape.keys * operand_bytes(goal.operation, problem).streamed) /
                       (goal.target.l2_mb * 1e6);
  return std::clamp((share - fitting_share) / (lost_share - fitting_share), 0.0, 1.0);
}

/// The simulator takes every step for a full one.
double skipping_factor(const Mask& mask, const Recipe& recipe) {
  double steps = 0;
  for (int64_t plane = 0; plane < mask.shape().planes(); ++plane) {
    for (const uint32_t strip : mask.strip_ids(plane)) {
      steps += count_columns(live_columns(mask, {&strip, 1}, recipe.column_tokens()));
    }
  }
  return skipping_share + live_piece_share * static_cast<double>(count_pieces(mask)) / std::max(steps, 1.0);
}

double sparse_operand_bytes(const Goal& goal, const LaunchWork& work) {
  return work.live_pairs * static_cast<double>(operand_bytes(goal.operation, goal.problem).pair) * goal.problem.heads *
         goal.problem.batch;
}

/// For all the operands to pass through device memory, the streamed ones so many times.
double device_memory_us(const Goal& goal, const LaunchWork& work, double reads) {
  const Problem& problem = goal.problem;
  const OperandBytes bytes = operand_bytes(goal.operation, problem);
  const double item_bytes = static_cast<double>(work.shape.queries * (bytes.held + bytes.stored)) * problem.heads +
                            static_cast<double>(work.shape.keys * bytes.streamed) * problem.kv_heads * reads;
  return (item_bytes * problem.batch + sparse_operand_bytes(goal, work)) / (goal.target.memory_gb_per_s * 1e3);
}

int32_t whole(double cycles) { return static_cast<int32_t>(cycles) + 1; }

}  // namespace

OperandBytes operand_bytes(Operation operation, const Problem& problem) {
  const int64_t element = element_bytes(problem.dtype);
  if (is_backward(operation)) {
    const int64_t both = problem.head_dim + problem.value_dim;
    const int64_t sums = operation == Operation::backward_keys ? both : problem.head_dim;
    return {.held = element * both, .streamed = element * both, .stored = element * sums, .partial = 4 * sums};
  }
  const bool scores = operation == Operation::attention || operation == Operation::sddmm;
  const int64_t head = scores ? problem.head_dim : 0;
  const int64_t value = operation == Operation::sddmm ? 0 : problem.value_dim;
  return {.held = element * head,
          .streamed = element * (head + value),
          .stored = element * value,
          .partial = 4 * value,
          .pair = operation == Operation::attention ? 0 : element};
}

double pair_dims(const Goal& goal) { return product_dims(goal, operand_bytes(goal.operation, goal.problem)); }

double peak_flop_per_cycle(const Goal& goal) {
  return goal.problem.dtype == DataType::fp32 ? scalar_flop_per_cycle : goal.target.tensor_flop_per_cycle;
}

const OperationFit& shipped_fit(const Goal& goal) {
  return fits.at(static_cast<size_t>(kernel_shape(goal.operation, {}, goal.problem).step));
}

Costs model_costs(const Goal& goal, const Recipe& recipe) { return model_costs(goal, recipe, shipped_fit(goal)); }

Costs model_costs(const Goal& goal, const Recipe& recipe, const OperationFit& fit) {
  const KernelShape shape = kernel_shape(goal.operation, recipe.kernel, goal.problem);
  const Target& target = goal.target;
  const OperandBytes bytes = slice_bytes(goal, recipe.kernel);
  const EngineFit& engine = fit.engines.at(static_cast<size_t>(shape.cores));

  const double link_bytes_per_cycle = usable_l2_share * target.l2_gb_per_s / target.clock_ghz / target.multiprocessors;
  const auto column_bytes = static_cast<double>(bytes.streamed * recipe.column_tokens());
  const double link_waste =
      shape.dense_transposed ? std::max(1.0, least_request_bytes / (shape.keys * shape.element_bytes)) : 1;
  const auto job_bytes = static_cast<double>((bytes.held + bytes.stored) * shape.rows);

  const double pieces = shape.warp_strips() * shape.key_pieces();
  const double piece_flop = 2.0 * 16 * 16 * product_dims(goal, bytes);
  const double tensor_cycles =
      pieces * piece_flop / (shape.cores == Cores::scalar ? scalar_flop_per_cycle : peak_flop_per_cycle(goal));
  const double read_cycles = engine.read_share * column_bytes * recipe.columns_per_load() / smem_bytes_per_cycle;
  const double step_cycles =
      shape.warps * std::max(engine.pipe.at(pieces, tensor_cycles), engine.pipe.fixed + read_cycles);

  return {.consumers = shape.consumers,
          .slots = shape.slots,
          .jobs_per_slot = shape.jobs_per_slot(),
          .columns_per_load = recipe.columns_per_load(),
          .issue_cycles = whole(issue_cycles + issue_cycles_per_column * recipe.columns_per_load()),
          .landing_latency = whole(landing_cycles),
          .column_link = whole(link_waste * column_bytes / link_bytes_per_cycle),
          .column_pipe = whole(engine.fill_share * column_bytes / smem_bytes_per_cycle),
          .step_pipe = whole(step_cycles),
          .step_latency =
              whole(engine.latency.at(pieces, tensor_cycles) + contention * (shape.consumers - 1) * step_cycles),
          .job_link = whole(job_bytes / link_bytes_per_cycle),
          .job_pipe = whole(job_pipe_cycles_per_strip * shape.strips() + 2 * job_bytes / smem_bytes_per_cycle),
          .hold_latency = whole(hold_cycles),
          .store_latency = whole(store_cycles)};
}

LaunchWork launch_work(const Mask& mask, const Goal& goal, const Recipe& recipe) {
  return launch_work(mask, goal, recipe, shipped_fit(goal));
}

LaunchWork launch_work(const Mask& mask, const Goal& goal, const Recipe& recipe, const OperationFit& fit) {
  const double jobs_each = std::max(1.0, static_cast<double>(recipe.group_jobs) / recipe.kernel.consumers);
  const double pairs = is_attention(goal.operation) ? 0 : static_cast<double>(mask.live_pairs());
  const KernelShape shape = kernel_shape(goal.operation, recipe.kernel, goal.problem, goal.block);
  // Where pairs are listed, short tasks are no faster.
  double slowdown = 1 + (shape.listed ? 0 : fit.long_task_share) * (std::sqrt(jobs_each) - 1);
  if (shape.skips_pieces()) slowdown *= skipping_factor(mask, recipe);
  return {mask.shape(), value_slices(goal.operation, recipe.kernel, goal.problem),
          pairs / static_cast<double>(mask.shape().planes()), slowdown,
          1 + fit.rereads * l2_overflow(mask.shape(), goal, recipe)};
}

double launch_us(const Goal& goal, const LaunchWork& work, double block_cycles, double partial_tokens) {
  const Problem& problem = goal.problem;
  const OperandBytes bytes = operand_bytes(goal.operation, problem);
  const double sparse_bytes = sparse_operand_bytes(goal, work);
  const double bytes_per_us = goal.target.memory_gb_per_s * 1e3;
  const double memory_us = device_memory_us(goal, work, work.reads);
  // The sparse operand bypasses the ring, and crosses from the L2 once for each slice.
  const double block_us = work.slowdown * block_cycles / (goal.target.clock_ghz * 1e3) +
                          sparse_link_share * sparse_bytes * work.slices / (goal.target.l2_gb_per_s * 1e3);
  // Two limits that are close slow each other. Square roots, unlike powers, round alike everywhere.
  const auto fourth = [](double value) { return value * value * value * value; };
  // The queries' pass has a launch before it, and also reads the output and its gradient.
  const double out_bytes = static_cast<double>(work.shape.queries) * problem.value_dim * element_bytes(problem.dtype) *
                           problem.heads * problem.batch;
  const double before_us =
      goal.operation == Operation::backward_queries ? merge_overhead_us + 2 * out_bytes / bytes_per_us : 0;
  const double main_us = before_us + launch_overhead_us + std::sqrt(std::sqrt(fourth(block_us) + fourth(memory_us)));
  if (partial_tokens == 0) return main_us;
  return main_us + merge_overhead_us + 2 * partial_tokens * static_cast<double>(bytes.partial) / bytes_per_us;
}

bool is_bound_by_memory(const Goal& goal, const LaunchWork& work, double modelled_us) {
  return modelled_us < launch_overhead_us + memory_bound_margin * device_memory_us(goal, work, 1);
}

double gathered_us(const Goal& goal, double modelled_us, int64_t merged_rows) {
  const Problem& problem = goal.problem;
  const OperandBytes bytes = operand_bytes(goal.operation, problem);
  // Writing the partial results takes about what the model already counts for each part's operands and output.
  const int64_t row_bytes = bytes.partial + bytes.stored / 2;
  const double merged_bytes = static_cast<double>(merged_rows * row_bytes) * problem.heads * problem.batch;
  return gather_slowdown * modelled_us +
         (merged_bytes == 0 ? 0 : merge_overhead_us + merged_bytes / (goal.target.memory_gb_per_s * 1e3));
}

}  // namespace ziggs
