#include "ops/decode.hpp"

#include <algorithm>
#include <numbers>

#include "cpu/arguments.hpp"
#include "decode/arguments.hpp"
#include "decode/cpu.hpp"
#include "ops/operands.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

Rows paged_rows(const PagedTensor& pages) {
  const int64_t bytes = pages.fp8 ? 1 : 2;
  return {static_cast<char*>(const_cast<void*>(pages.data)), pages.strides[0] * bytes, pages.strides[1] * bytes,
          pages.strides[2] * bytes};
}

}  // namespace

KernelVariant decode_variant(const DecodeProblem& problem, const Target& target, int arch, int stages) {
  if (problem.dtype == DataType::fp32) refuse("the dtype is fp32, but decode on a GPU needs bf16 or fp16.");
  return {.file = "decode.cu",
          .arch = arch,
          .hopper = target.is_hopper(),
          .dtype = problem.dtype,
          .shape = decode_shape(problem, stages),
          .constants = concat("constexpr bool fp8_pages = ", problem.fp8_pages, ";\n")};
}

GpuDecode::GpuDecode(const Device& device, const Target& target, const DecodeProblem& problem,
                     std::vector<TunedDecode> tuned)
    : device_(device),
      problem_(problem),
      hopper_(target.is_hopper()),
      planner_(problem, target),
      tuned_(std::move(tuned)) {
  const auto load = [&](int stages) {
    const KernelVariant variant = decode_variant(problem, target, device.target.arch, stages);
    const int bytes = decode_smem_bytes(variant.shape, problem.fp8_pages);
    by_stages_.emplace(stages,
                       Kernels{bytes, {device, variant, "decode_splits", bytes}, {device, variant, "decode_merge"}});
  };
  load(DecodeLaunch().stages);
  for (const TunedDecode& entry : tuned_) load(entry.launch.stages);
}

std::pair<DecodeParameters, DecodeLaunch> GpuDecode::describe(const DecodeArguments& arguments,
                                                              WorkspaceCarver& carver) const {
  const RequestTables tables = checked_tables(arguments, problem_);
  const float scale = arguments.scale.value_or(default_scale(problem_.head_dim)) * arguments.key_scale;
  DecodeParameters parameters{.q = rows_of(arguments.q),
                              .k = paged_rows(arguments.k),
                              .v = paged_rows(arguments.v),
                              .out = rows_of(arguments.out),
                              .requests = tables,
                              .selection = arguments.selection,
                              .dense = arguments.dense,
                              .selection_width = static_cast<u32>(arguments.selection_width),
                              .kv_heads = static_cast<u32>(arguments.k.shape[1]),
                              .group = static_cast<u32>(arguments.q.shape[1] / arguments.k.shape[1]),
                              .scale_log2 = scale * std::numbers::log2e_v<float>,
                              .value_scale = arguments.value_scale,
                              .log_sum_exp = arguments.log_sum_exp,
                              .faults = arguments.faults};
  if (tables.tokens == 0) return {parameters, {}};
  const DecodeWork work = decode_work(arguments);
  const DecodeLaunch launch = planner_.choose(work, tuned_);
  parameters.splits = launch.splits;
  parameters.split_steps = std::clamp<int64_t>(work.steps / launch.splits, 1, least_split_steps);
  const size_t partials = size_t{tables.tokens} * arguments.q.shape[1] * parameters.splits;
  parameters.statistics = carver.take<float>(partials * 2);
  parameters.outputs = carver.take<float>(partials * problem_.value_dim);
  parameters.real_tokens = carver.take<int>(1);
  return {parameters, launch};
}

size_t GpuDecode::workspace_bytes(const DecodeArguments& arguments) const {
  WorkspaceCarver carver(nullptr);
  std::ignore = describe(arguments, carver);
  return carver.bytes();
}

void GpuDecode::run(const DecodeArguments& arguments, Workspace workspace, Stream stream) const {
  WorkspaceCarver carver(workspace.data);
  const auto [parameters, launch] = describe(arguments, carver);
  check_workspace(workspace, carver.bytes());
  const DeviceScope scope(device_);
  if (arguments.faults != nullptr && arguments.requests.count > 0) {
    fill_on_device(arguments.faults, 0, arguments.requests.count * sizeof(int32_t), stream);
  }
  if (parameters.requests.tokens == 0) return;
  const auto warps = static_cast<int64_t>(parameters.tiles() * parameters.kv_heads * parameters.splits);
  check_size("the number of requests times key/value heads", warps, 1, INT32_MAX);
  const Kernels& kernels = by_stages_.at(launch.stages);
  kernels.splits.launch({warps, 32, kernels.smem_bytes}, stream, parameters);
  kernels.merge.launch({arguments.q.shape[1] * arguments.q.shape[2], 32 * launch.merge_warps, 0, hopper_}, stream,
                       parameters);
}

DecodePlan::DecodePlan(const DecodeProblem& problem, std::optional<int> device, const std::filesystem::path& tuning)
    : problem_(problem) {
  check_decode_problem(problem);
  if (device == cpu_device) return;
  const Device& opened = open_device(device);
  std::vector<TunedDecode> tuned;
  if (!tuning.empty()) tuned = DecodePlanner(problem, opened.target).read_tuned(tuning);
  gpu_ = std::make_shared<const GpuDecode>(opened, opened.target, problem, std::move(tuned));
}

size_t DecodePlan::workspace_bytes(const DecodeArguments& arguments) const {
  return gpu_ ? gpu_->workspace_bytes(arguments) : 0;
}

void DecodePlan::run(const DecodeArguments& arguments, Workspace workspace, Stream stream) const {
  if (gpu_) return gpu_->run(arguments, workspace, stream);
  decode_on_cpu(arguments, problem_);
}

}  // namespace ziggs
