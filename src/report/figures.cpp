#include "report/figures.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "schedule/balance.hpp"
#include "schedule/cost.hpp"
#include "schedule/file.hpp"
#include "schedule/group.hpp"
#include "schedule/simulate.hpp"
#include "schedule/workload.hpp"
#include "support/names.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

/// Shares of the tensor cores' peak, at head dims 64 and 128.
struct PeakShares {
  double at_64;
  double at_128;
};
/// What cuDNN's dense attention reaches on an H100.
constexpr PeakShares dense_shares{0.51, 0.69};
/// A little more: 500 and 680 TFLOP/s there.
constexpr PeakShares floor_shares{0.527, 0.717};

/// Whether no query attends a key past the diagonal that ends in the last corner, to within a piece.
bool is_within_causal(const Mask& mask) {
  const MaskShape& shape = mask.shape();
  if (shape.queries > shape.keys) return false;
  for (int64_t plane = 0; plane < shape.planes(); ++plane) {
    int64_t reach = shape.key_pieces() - shape.strips();
    for (const uint32_t id : mask.strip_ids(plane)) {
      const auto runs = mask.runs(id);
      ++reach;
      if (!runs.empty() && runs.back().first + runs.back().count > reach) return false;
    }
  }
  return true;
}

/// Of the whole GPU.
double flop_per_cycle(const Goal& goal, PeakShares shares) {
  const double dims = is_attention(goal.operation) ? goal.problem.head_dim + goal.problem.value_dim : pair_dims(goal);
  const double share = std::lerp(shares.at_64, shares.at_128, std::clamp(dims / 128 - 1, 0.0, 1.0));
  return share * (peak_flop_per_cycle(goal) * goal.target.multiprocessors);
}

/// A dense kernel takes the user's mask, however the program splits or orders its tokens.
double dense_us(const Mask& mask, const Goal& goal) {
  MaskShape shape = mask.shape();
  const int streamed_heads = goal.problem.streamed_heads;
  const auto queries = static_cast<double>(shape.queries);
  const double pairs =
      streamed_heads * queries * (static_cast<double>(shape.keys) - (is_within_causal(mask) ? queries / 2 : 0));
  const double flop = 2 * pair_dims(goal) * pairs * goal.problem.batch * goal.problem.heads;
  if (streams_queries(goal.operation)) shape.queries = std::exchange(shape.keys, streamed_heads * shape.queries);
  return launch_us(goal, {.shape = shape, .live_pairs = pairs}, flop / flop_per_cycle(goal, dense_shares), 0);
}

void add_floor(Figures& figures, const Mask& mask, const Goal& goal) {
  const double planes = static_cast<double>(goal.problem.batch) * goal.problem.heads;
  const double pairs = static_cast<double>(mask.live_pairs()) * planes / static_cast<double>(mask.shape().planes());
  const OperandBytes bytes = operand_bytes(goal.operation, goal.problem);
  const double output_bytes = goal.operation == Operation::sddmm
                                  ? pairs * static_cast<double>(bytes.pair)
                                  : planes * static_cast<double>(mask.shape().queries * bytes.stored);
  figures.live_flop = 2 * pair_dims(goal) * pairs;
  figures.floor_us = std::max(
      figures.live_flop / flop_per_cycle(goal, floor_shares) / (goal.target.clock_ghz * 1e3),
      (static_cast<double>(figures.traffic.compulsory_bytes) + output_bytes) / (goal.target.memory_gb_per_s * 1e3));
}

/// A measured program does not store its modelled time.
double program_us(const Mask& mask, const Program& program, const Goal& goal) {
  if (program.source != Source::measured) return program.microseconds;
  const Costs costs = model_costs(goal, program.recipe);
  std::vector<SheetWork> sheets;
  for (const Sheet& sheet : program.sheets) {
    SheetWork& work = sheets.emplace_back();
    for (const Task& task : sheet.tasks) {
      work.task_cycles.push_back(task_cycles(task, costs));
      for (const Job& job : task.jobs) {
        work.partial_tokens += std::ranges::count_if(job.segments, is_split) * program.recipe.row_tokens();
      }
    }
  }
  return modelled_us(sheets, program.sheet_of_pool, program.recipe.pooled_heads,
                     launch_work(mask, goal, program.recipe), goal);
}

}  // namespace

Goal goal_of(const Program& program) {
  Target target = find_target(CompileOptions().gpu);
  for (const Target& known : known_targets()) {
    if ((program.gpu + "-").starts_with(known.name + "-")) target = known;
  }
  return {.operation = program.operation, .problem = program.problem, .target = target};
}

Figures count_figures(const Mask& mask, const Mask& held, int64_t cell_tokens, const Program& program) {
  Goal goal = goal_of(program);
  goal.block = cell_tokens;
  Figures figures{.traffic = count_traffic(held, program),
                  .metadata_bytes = metadata_bytes(program),
                  .modelled_us = program_us(held, program, goal),
                  .dense_modelled_us = dense_us(mask, goal)};
  for (const Sheet& sheet : program.sheets) figures.groups += std::ssize(sheet.tasks);
  add_floor(figures, held, goal);
  return figures;
}

JsonFields purpose_fields(const Program& program) {
  const Problem& problem = program.problem;
  return {{"op", name_of(program.operation)}, {"gpu", program.gpu},
          {"batch", problem.batch},           {"heads", problem.heads * problem.streamed_heads},
          {"kv_heads", problem.kv_heads},     {"head_dim", problem.head_dim},
          {"value_dim", problem.value_dim},   {"dtype", name_of(problem.dtype)},
          {"source", name_of(program.source)}};
}

JsonFields json_fields(const Mask& mask, int64_t cell_tokens, const Program& program, const Figures& figures) {
  JsonFields fields{
      {"queries", mask.shape().queries},
      {"keys", mask.shape().keys},
      {"block", cell_tokens},
      {"live_pairs", mask.live_pairs()},
      {"kernel", describe(program.recipe.kernel)},
      {"smem_bytes", kernel_shape(program.operation, program.recipe.kernel, program.problem).smem_bytes()},
      {"order", name_of(program.order)},
      {"reordered", !program.parts.empty()},
      {"parts", std::max<int64_t>(std::ssize(program.parts), 1)},
      {"groups", figures.groups},
      {"loaded_bytes", figures.traffic.loaded_bytes},
      {"unshared_bytes", figures.traffic.unshared_bytes},
      {"compulsory_bytes", figures.traffic.compulsory_bytes},
      {"metadata_bytes", figures.metadata_bytes},
      {"modelled_us", figures.modelled_us},
      {"dense_modelled_us", figures.dense_modelled_us}};
  fields.insert_range(fields.begin(), purpose_fields(program));
  if (program.source == Source::measured) fields.emplace_back("measured_us", program.microseconds);
  return fields;
}

}  // namespace ziggs
