#include "ops/topk.hpp"

#include <algorithm>
#include <cmath>

#include "ops/operands.hpp"
#include "select/topk.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

struct LaneShape {
  u32 lanes;  ///< Of a row.
  u32 count;  ///< Of the scores that each holds.
};

constexpr std::array<LaneShape, 7> lane_shapes{{{8, 8}, {8, 16}, {16, 16}, {32, 8}, {32, 16}, {32, 24}, {32, 32}}};
/// The scores that a thread holds, in each kernel that gives a row to a thread block.
constexpr std::array<u32, 2> block_counts{16, 32};
/// Longer rows are streamed.
constexpr u32 most_held_columns = block_counts.back() * most_row_threads;
static_assert(most_approximate_columns <= most_held_columns);
constexpr int64_t most_columns = int64_t{1} << 30;
/// A slice that a thread block holds at the least cost.
constexpr int64_t held_slice_columns = 4096;
/// A second launch takes about as long as a thread block does to stream so many columns.
constexpr int64_t second_launch_columns = 100'000;
/// Of a multiprocessor, whatever their kernel.
constexpr int resident_threads = 1024;
constexpr int candidate_bytes = 8;

template <class Variant>
Integers integers_of(const Variant& pointer) {
  return std::visit(
      [](auto* data) {
        return Integers{const_cast<void*>(static_cast<const void*>(data)), sizeof *data == 8};
      },
      pointer);
}

TopkParameters parameters_of(const TopkArguments& arguments) {
  const auto& [data, dtype, shape, strides] = arguments.scores;
  TopkParameters parameters{.scores = static_cast<const char*>(data),
                            .strides = {strides[0], strides[1], strides[2], strides[3]},
                            .rows = static_cast<u32>(arguments.scores.rows()),
                            .columns = static_cast<u32>(shape[3]),
                            .k = static_cast<u32>(arguments.k),
                            .ignored_bits = static_cast<u32>(ignored_bits(arguments)),
                            .lengths = integers_of(arguments.lengths),
                            .slices = 1};
  // Rows that are evenly spaced spare the kernels their divisions.
  int64_t rows = 1;
  for (int axis = 2; axis >= 0; rows *= shape[axis--]) {
    if (shape[axis] == 1) continue;
    if (rows == 1) parameters.strides[2] = strides[axis];
    if (strides[axis] == rows * parameters.strides[2]) continue;
    parameters.strides[2] = strides[2];
    std::copy_n(shape.begin() + 1, 2, parameters.inner_rows);
    break;
  }
  return parameters;
}

}  // namespace

KernelVariant topk_variant(ScoreType dtype, const Target& target, int arch) {
  return {.file = "topk.cu",
          .arch = arch,
          .hopper = target.is_hopper(),
          .dtype = dtype == ScoreType::fp32   ? DataType::fp32
                   : dtype == ScoreType::bf16 ? DataType::bf16
                                              : DataType::fp16,
          .constants = concat("constexpr bool int8_scores = ", dtype == ScoreType::int8, ";\n")};
}

struct GpuTopk::Scratch {
  TopkResults of_slices;
  TopkResults unsorted;
  std::array<u64*, 2> runs;
  size_t bytes;
};

GpuTopk::GpuTopk(const Device& device, const Target& target, ScoreType dtype)
    : device_(device),
      target_(target),
      variant_(topk_variant(dtype, target, device.target.arch)),
      many_rows_(device, variant_, "topk_of_many_rows", target.smem_bytes - team_bytes),
      few_rows_(device, variant_, "topk_of_few_rows", target.smem_bytes - team_bytes),
      sort_runs_(device, variant_, "topk_sort_runs", sort_smem_bytes(most_run_entries / thread_entries)),
      merge_runs_(device, variant_, "topk_merge_runs") {
  const auto load = [&](const auto& threads, u32 count) {
    return Kernel(device, variant_, concat("topk_by_", threads, "_", count).c_str(), target.smem_bytes - team_bytes);
  };
  for (const auto [lanes, count] : lane_shapes) by_lanes_.push_back(load(lanes, count));
  for (const u32 count : block_counts) by_block_.push_back(load("block", count));
}

/// Rows that are too few to fill the GPU are cut, but not so finely that the slices' results outnumber a slice.
int64_t GpuTopk::slices(const TopkArguments& arguments) const {
  const int64_t columns = arguments.scores.columns();
  const int64_t filling = target_.multiprocessors / arguments.scores.rows();
  const int64_t parts = few_rows(variant_.hopper).most_parts;
  if (filling < 2 * parts || columns <= most_held_columns) return 1;
  const auto balanced = static_cast<int64_t>(std::sqrt(columns / arguments.k));
  if (const int64_t fine = ceil_div(columns, held_slice_columns); fine <= balanced) return fine;
  const int64_t coarse = std::min(balanced, filling);
  return columns / parts - columns / coarse >= second_launch_columns ? coarse : 1;
}

/// A kernel that holds its row can sort a result in each lane by itself.
bool GpuTopk::sorts_apart(const TopkArguments& arguments) const {
  if (!arguments.sorted || arguments.k <= 1) return false;
  const int64_t cuts = slices(arguments);
  return arguments.k > 32 || (cuts > 1 ? cuts * arguments.k : arguments.scores.columns()) > most_held_columns;
}

GpuTopk::Scratch GpuTopk::lay_out(const TopkArguments& arguments, void* workspace) const {
  WorkspaceCarver carver(workspace);
  const auto results = [&](int64_t count) {
    return TopkResults{carver.take<char>(count * score_bytes(arguments.scores.dtype)),
                       {carver.take<int>(count), false}};
  };
  const int64_t count = arguments.scores.rows() * arguments.k;
  const int64_t cuts = count == 0 ? 1 : slices(arguments);
  const int64_t merged = arguments.sorted && arguments.k > most_run_entries ? count : 0;
  return {results(cuts > 1 ? cuts * count : 0),
          results(count > 0 && sorts_apart(arguments) ? count : 0),
          {carver.take<u64>(merged), carver.take<u64>(merged)},
          carver.bytes()};
}

size_t GpuTopk::workspace_bytes(const TopkArguments& arguments) const {
  check_topk(arguments);
  return lay_out(arguments, nullptr).bytes;
}

void GpuTopk::select(TopkParameters parameters, bool dependent, Stream stream) const {
  parameters.slice_columns =
      parameters.slices == 1 ? parameters.columns : round_up(ceil_div(parameters.columns, parameters.slices), 16);
  if (parameters.slice_columns > most_held_columns) return stream_rows(parameters, dependent, stream);
  const auto* shape = std::ranges::find_if(lane_shapes, [&](const LaneShape& each) {
    return parameters.columns <= each.lanes * each.count && (!parameters.sorts || parameters.k <= each.lanes);
  });
  if (shape == lane_shapes.end()) return hold_rows(parameters, dependent, stream);
  const u32 rows = short_row_threads / shape->lanes;
  const u32 bytes = short_row_threads * shape->count * held_bytes() + rows * parameters.k * sizeof(u16);
  by_lanes_[shape - lane_shapes.begin()].launch(
      {ceil_div(parameters.rows, rows), short_row_threads, static_cast<int>(bytes), dependent}, stream, parameters);
}

/// With few rows, what counts is how soon each is done, and not the instructions in all.
void GpuTopk::hold_rows(TopkParameters parameters, bool dependent, Stream stream) const {
  const int64_t tasks = int64_t{parameters.rows} * parameters.slices;
  const auto threads_of = [&](u32 count) { return round_up(ceil_div(parameters.slice_columns, count), 32); };
  const int64_t most_threads =
      std::min<int64_t>(int64_t{resident_threads} * target_.multiprocessors / tasks, most_row_threads);
  const auto* count = std::find_if(block_counts.begin(), block_counts.end() - 1,
                                   [&](u32 each) { return threads_of(each) <= most_threads; });
  const u32 threads = threads_of(*count);
  const u32 bytes = threads * *count * held_bytes() + parameters.k * sizeof(u16);
  by_block_[count - block_counts.begin()].launch({tasks, static_cast<int>(threads), static_cast<int>(bytes), dependent},
                                                 stream, parameters);
}

void GpuTopk::stream_rows(TopkParameters parameters, bool dependent, Stream stream) const {
  const int64_t tasks = int64_t{parameters.rows} * parameters.slices;
  const u32 length = parameters.slice_columns;

  // Four standard deviations leave fewer than k candidates in about one row of 100,000. More than the room are as rare.
  const double share = static_cast<double>(parameters.k) * row_samples / length;
  const auto rank = static_cast<u32>(share + 4 * std::sqrt(share) + 4);
  const double room = std::min<double>((rank + rank_slack(rank) + 5 * std::sqrt(rank)) * length / row_samples, length);
  const auto most_candidates = [&](const RowStream& way) -> u32 {
    return std::max<int>(target_.smem_bytes - team_bytes - static_cast<int>(way.stages_bytes()), 0) / candidate_bytes;
  };
  const bool few = tasks <= target_.multiprocessors &&
                   std::max<double>(room, row_samples) <= most_candidates(few_rows(variant_.hopper));
  const RowStream way = few ? few_rows(variant_.hopper) : many_rows;
  parameters.parts = std::bit_floor(std::clamp<u32>(target_.multiprocessors / tasks, 1, way.most_parts));
  parameters.capacity = std::clamp(static_cast<u32>(room), row_samples, most_candidates(way));
  const bool list_fits = u64{rank} * length / row_samples <= parameters.capacity;
  parameters.sample_rank = list_fits ? rank : row_samples;
  const Grid grid{.blocks = tasks * parameters.parts,
                  .threads = static_cast<int>(way.threads),
                  .smem_bytes = static_cast<int>(way.stages_bytes() + parameters.capacity * candidate_bytes),
                  .dependent = dependent,
                  .cluster_blocks = static_cast<int>(parameters.parts)};
  (few ? few_rows_ : many_rows_).launch(grid, stream, parameters);
}

void GpuTopk::sort(SortParameters parameters, const Scratch& scratch, Stream stream) const {
  const u32 run = std::clamp(std::bit_ceil(parameters.k), thread_entries, most_run_entries);
  const auto next_runs = [&] {
    return u64{1} << parameters.run_log2 >= parameters.k ? nullptr : scratch.runs[parameters.run_log2 % 2];
  };
  parameters.run_log2 = std::countr_zero(run);
  parameters.to = next_runs();
  const u32 threads = std::max(run / thread_entries, 64U);
  const u64 blocks = ceil_div(parameters.rows * round_up(parameters.k, run), u64{threads} * thread_entries);
  sort_runs_.launch(
      {static_cast<int64_t>(blocks), static_cast<int>(threads), sort_smem_bytes(threads), variant_.hopper}, stream,
      parameters);
  while (parameters.to != nullptr) {
    SortParameters merge = parameters;
    ++parameters.run_log2;
    merge.from = parameters.to;
    merge.to = parameters.to = next_runs();
    merge_runs_.launch(elementwise_grid(device_, static_cast<int64_t>(merge.rows * merge.k)), stream, merge);
  }
}

void GpuTopk::run(const TopkArguments& arguments, Workspace workspace, Stream stream) const {
  check_topk(arguments);
  const ScoreRows& scores = arguments.scores;
  if (scores.rows() == 0 || arguments.k == 0) return;
  if (scores.columns() > most_columns || scores.rows() > INT32_MAX) {
    refuse("scores has ", scores.rows(), " rows of ", scores.columns(), " columns, but a GPU takes at most ", INT32_MAX,
           " of ", most_columns, ".");
  }
  const Scratch scratch = lay_out(arguments, workspace.data);
  check_workspace(workspace, scratch.bytes);
  const TopkResults out{static_cast<char*>(arguments.values), integers_of(arguments.indices)};
  const bool sorts = sorts_apart(arguments);

  const DeviceScope scope(device_);
  TopkParameters parameters = parameters_of(arguments);
  parameters.slices = slices(arguments);
  const bool sliced = parameters.slices > 1;
  if (sliced) {
    parameters.out = scratch.of_slices;
    select(parameters, false, stream);
    const u32 columns = parameters.slices * parameters.k;
    parameters = {.scores = scratch.of_slices.values,
                  .strides = {0, 0, columns, 1},
                  .rows = parameters.rows,
                  .columns = columns,
                  .k = parameters.k,
                  .slices = 1,
                  .origins = static_cast<const int*>(scratch.of_slices.indices.data)};
  }
  parameters.sorts = arguments.sorted && arguments.k > 1 && !sorts;
  parameters.out = sorts ? scratch.unsorted : out;
  select(parameters, sliced && variant_.hopper, stream);
  if (sorts) sort({scratch.unsorted, out, parameters.rows, parameters.k}, scratch, stream);
}

TopkPlan::TopkPlan(ScoreType dtype, std::optional<int> device) : dtype_(dtype) {
  if (device == cpu_device) return;
  const Device& opened = open_device(device);
  gpu_ = std::make_shared<const GpuTopk>(opened, opened.target, dtype);
}

size_t TopkPlan::workspace_bytes(const TopkArguments& arguments) const {
  return gpu_ ? gpu_->workspace_bytes(arguments) : 0;
}

void TopkPlan::run(const TopkArguments& arguments, Workspace workspace, Stream stream) const {
  if (arguments.scores.dtype != dtype_) refuse("scores has another dtype than the one that the plan is for.");
  if (gpu_) return gpu_->run(arguments, workspace, stream);
  topk_on_cpu(arguments);
}

}  // namespace ziggs
