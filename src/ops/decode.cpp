#include "ops/decode.hpp"

#include <algorithm>
#include <numbers>

#include "cpu/arguments.hpp"
#include "decode/arguments.hpp"
#include "decode/cpu.hpp"
#include "ops/operands.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr int stages = 3;
constexpr int most_splits = 256;
/// The driver's share of each thread block's shared memory, and the kernel's own variables.
constexpr int block_overhead_bytes = 1024 + 128;
/// Where requests may differ much in their work, there are splits for so many times the warps that the GPU holds.
constexpr int uneven_waves = 4;

/// It counts only as many as load a multiprocessor's four schedulers evenly.
u64 resident_warps(const Target& target, const KernelShape& shape, int smem_bytes) {
  const u64 warps = std::min(target.smem_bytes / (smem_bytes + block_overhead_bytes), most_decode_warps(shape));
  return (warps < 4 ? warps : warps / 4 * 4) * target.multiprocessors;
}

Rows paged_rows(const PagedTensor& pages) {
  const int64_t bytes = pages.fp8 ? 1 : 2;
  return {static_cast<char*>(const_cast<void*>(pages.data)), pages.strides[0] * bytes, pages.strides[1] * bytes,
          pages.strides[2] * bytes};
}

}  // namespace

KernelVariant decode_variant(const DecodeProblem& problem, const Target& target, int arch) {
  if (problem.dtype == DataType::fp32) refuse("the dtype is fp32, but decode on a GPU needs bf16 or fp16.");
  return {.file = "decode.cu",
          .arch = arch,
          .hopper = target.is_hopper(),
          .dtype = problem.dtype,
          .shape = {.step = StepKind::attention,
                    .cores = Cores::warp,
                    .consumers = 1,
                    .warps = 1,
                    .rows = decode_side,
                    .keys = decode_side,
                    .slots = stages,
                    .head_dim = problem.head_dim,
                    .value_dim = problem.value_dim,
                    .width = problem.value_dim,
                    .element_bytes = 2},
          .constants = concat("constexpr bool fp8_pages = ", problem.fp8_pages, ";\n")};
}

GpuDecode::GpuDecode(const Device& device, const Target& target, const DecodeProblem& problem)
    : device_(device),
      problem_(problem),
      variant_(decode_variant(problem, target, device.target.arch)),
      smem_bytes_(decode_smem_bytes(variant_.shape, problem.fp8_pages)),
      resident_warps_(resident_warps(target, variant_.shape, smem_bytes_)),
      splits_(device, variant_, "decode_splits", smem_bytes_),
      merge_(device, variant_, "decode_merge") {}

DecodeParameters GpuDecode::describe(const DecodeArguments& arguments, WorkspaceCarver& carver) const {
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
  if (tables.tokens == 0) return parameters;
  const bool sparse = arguments.selection != nullptr && arguments.dense == nullptr;
  const u64 steps = u64{sparse ? parameters.selection_width : tables.table_width} * tables.page / decode_side;
  const u64 unsplit = parameters.tiles() * parameters.kv_heads;
  const u64 filling = (sparse && 2 * unsplit <= resident_warps_ ? 1 : uneven_waves) * resident_warps_ / unsplit;
  parameters.splits = std::clamp<u64>(std::min(filling, steps / least_split_steps), 1, most_splits);
  const size_t partials = size_t{tables.tokens} * arguments.q.shape[1] * parameters.splits;
  parameters.statistics = static_cast<float*>(carver.take(partials * 2 * sizeof(float)));
  parameters.outputs = static_cast<float*>(carver.take(partials * problem_.value_dim * sizeof(float)));
  parameters.real_tokens = static_cast<int*>(carver.take(sizeof(int)));
  return parameters;
}

size_t GpuDecode::workspace_bytes(const DecodeArguments& arguments) const {
  WorkspaceCarver carver(nullptr);
  std::ignore = describe(arguments, carver);
  return carver.bytes();
}

void GpuDecode::run(const DecodeArguments& arguments, Workspace workspace, Stream stream) const {
  WorkspaceCarver carver(workspace.data);
  const DecodeParameters parameters = describe(arguments, carver);
  check_workspace(workspace, carver.bytes());
  const DeviceScope scope(device_);
  if (arguments.faults != nullptr && arguments.requests.count > 0) {
    check_cuda(driver().cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(arguments.faults), 0,
                                        arguments.requests.count * sizeof(int32_t), stream),
               "clear the faults");
  }
  if (parameters.requests.tokens == 0) return;
  const auto warps = static_cast<int64_t>(parameters.tiles() * parameters.kv_heads * parameters.splits);
  check_size("the number of requests times key/value heads", warps, 1, INT32_MAX);
  splits_.launch({warps, 32, smem_bytes_}, stream, parameters);
  const int merging = std::clamp(static_cast<int>(parameters.splits) / 4, 1, most_merge_warps);
  merge_.launch({arguments.q.shape[1] * arguments.q.shape[2], 32 * merging, 0, variant_.hopper}, stream, parameters);
}

DecodePlan::DecodePlan(const DecodeProblem& problem, std::optional<int> device) : problem_(problem) {
  check_decode_problem(problem);
  if (device == cpu_device) return;
  const Device& opened = open_device(device);
  gpu_ = std::make_shared<const GpuDecode>(opened, opened.target, problem);
}

size_t DecodePlan::workspace_bytes(const DecodeArguments& arguments) const {
  return gpu_ ? gpu_->workspace_bytes(arguments) : 0;
}

void DecodePlan::run(const DecodeArguments& arguments, Workspace workspace, Stream stream) const {
  if (gpu_) return gpu_->run(arguments, workspace, stream);
  decode_on_cpu(arguments, problem_);
}

}  // namespace ziggs
