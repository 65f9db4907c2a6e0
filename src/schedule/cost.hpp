#pragma once

#include <array>
#include <cstdint>

#include "schedule/compile.hpp"

namespace ziggs {

/// All that an order and its modelled time depend on, apart from the group. Times are in cycles of one multiprocessor.
/// The *pipe* is what its consumers share: tensor cores, exponentials and shared-memory bandwidth. The *link* is its
/// share of the L2's bandwidth.
struct Costs {
  int32_t consumers = 0;
  int32_t slots = 0;
  int32_t jobs_per_slot = 0;
  int32_t columns_per_load = 0;

  int32_t issue_cycles = 0;  ///< The least time between two ring entries.
  int32_t landing_latency = 0;
  int32_t column_link = 0;
  int32_t column_pipe = 0;
  int32_t step_pipe = 0;
  int32_t step_latency = 0;
  int32_t job_link = 0;
  int32_t job_pipe = 0;
  int32_t hold_latency = 0;
  int32_t store_latency = 0;
};

/// Bytes for each token of an operation's operands.
struct OperandBytes {
  int64_t held = 0;
  int64_t streamed = 0;
  int64_t stored = 0;
  int64_t partial = 0;  ///< What a segment of a split row stores instead.
  int64_t pair = 0;     ///< Of the sparse operand, for each live pair.
};

OperandBytes operand_bytes(Operation operation, const Problem& problem);

/// The length of the products that one pair takes.
double pair_dims(const Goal& goal);

/// Of one multiprocessor, in the goal's dtype.
double peak_flop_per_cycle(const Goal& goal);

/// A step's time is linear in the 16 x 16 pieces of a warp's tile and in the cycles that its products take at peak.
struct StepFit {
  double fixed;
  double per_piece;
  double per_tensor_cycle;
  [[nodiscard]] double at(double pieces, double tensor_cycles) const {
    return fixed + per_piece * pieces + per_tensor_cycle * tensor_cycles;
  }
};

struct EngineFit {
  StepFit pipe;       ///< For each warp.
  StepFit latency;    ///< Of a consumer.
  double read_share;  ///< Of a slot, that each warp reads from shared memory in a step.
  double fill_share;  ///< Of the shared-memory time of filling a slot, that steps lose.
};

/// The figures that `ziggs-fit` fits to one operation's times.
struct OperationFit {
  std::array<EngineFit, 3> engines;  ///< By `Cores`.
  /// Tasks with several jobs for each consumer run slower than they simulate: by this share at four jobs each.
  double long_task_share = 0;
  /// How many more times the streamed operands come from device memory, once the heads under way overflow the L2.
  double rereads = 0;
};

const OperationFit& shipped_fit(const Goal& goal);

Costs model_costs(const Goal& goal, const Recipe& recipe);
Costs model_costs(const Goal& goal, const Recipe& recipe, const OperationFit& fit);

/// What a launch does besides running its tasks.
struct LaunchWork {
  MaskShape shape;
  int slices = 1;
  double live_pairs = 0;  ///< Of an average plane, if the operation has a sparse operand.
  double slowdown = 1;    ///< A thread block's time over its tasks' simulated time.
  double reads = 1;       ///< Of the streamed operands, from device memory.
};

LaunchWork launch_work(const Mask& mask, const Goal& goal, const Recipe& recipe);
LaunchWork launch_work(const Mask& mask, const Goal& goal, const Recipe& recipe, const OperationFit& fit);

/// The time of a launch whose busiest thread block takes `block_cycles`. Segments of split rows hold `partial_tokens`
/// queries in all.
double launch_us(const Goal& goal, const LaunchWork& work, double block_cycles, double partial_tokens);

/// Whether a launch of that time takes little longer than its operands do to pass once through device memory.
bool is_bound_by_memory(const Goal& goal, const LaunchWork& work, double modelled_us);

/// A launch's time if it gathers single tokens, and merges so many rows of each head.
double gathered_us(const Goal& goal, double modelled_us, int64_t merged_rows);

}  // namespace ziggs
