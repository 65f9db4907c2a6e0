// A C interface to the plans, so that the benchmarks can time Ziggs and its peers on the same tensors in one process.
#include <memory>

#include "ops/program.hpp"
#include "tools/bench/bound.hpp"
#include "tools/bench/error.hpp"
#include "ziggs/softmax.hpp"

using namespace ziggs;

namespace {

/// The sm_80 source under the A100's shared memory, on this card.
Target as_sm_80(Target target) {
  target.arch = 80;
  target.smem_bytes = std::min(target.smem_bytes, find_target("a100").smem_bytes);
  return target;
}

/// A program that is compiled here, whatever the schedule stores. The public plans offer no such choice.
BoundPlan bind_fresh(const BindRequest& request, const Schedule& schedule, Operation operation,
                     const Operands& operands, bool on_sm_80) {
  const Device& device = open_device(request.device);
  const Workload workload(operation, schedule.mask, schedule.cell_tokens, request.problem(),
                          on_sm_80 ? as_sm_80(device.target) : device.target);
  const auto gpu =
      std::make_shared<const GpuProgram>(device, workload, compile_program(workload.mask, workload.goal, {}).program);
  return {gpu->workspace_bytes(operands),
          [=](Workspace workspace, Stream stream) { gpu->run(operands, workspace, stream); }};
}

BoundPlan bind_scheduled(const BindRequest& request, const Schedule& schedule, std::string_view program) {
  const PlanOptions options{.strict = true, .device = request.device, .table = {}};
  const auto stored = [&]<class Arguments>(const Arguments& arguments) {
    return bind_plan(Plan<Arguments>(schedule, request.problem(), options), arguments);
  };
  const auto chosen = [&](const auto& arguments) {
    if (program == "stored") return stored(arguments);
    return bind_fresh(request, schedule, arguments.operation, operands_of(arguments), program == "sm_80");
  };
  const std::span<const Tensor> given = request.tensors;
  if (request.operation == "attention") return chosen(AttentionArguments{given[0], given[1], given[2], given[3]});
  if (request.operation == "sddmm") return chosen(SddmmArguments{given[0], given[1], given[2]});
  if (request.operation == "spmm") return chosen(SpmmArguments{given[0], given[1], given[2]});
  if (request.operation == "linear") return chosen(LinearArguments{given[0], given[1], given[2]});
  if (request.operation == "softmax") {
    return {
        0, [plan = SoftmaxPlan(schedule, request.problem(), options), arguments = SoftmaxArguments{given[0], given[1]}](
               Workspace, Stream stream) { plan.run(arguments, stream); }};
  }
  if (request.operation != "backward") refuse("'", request.operation, "' takes no schedule.");
  // q, k, v, the output's gradient, the log-sum-exp, the output and the three gradients.
  const AttentionArguments forward{given[0], given[1], given[2], given[5], request.array<float>(4)};
  return in_sequence({stored(forward),
                      stored(AttentionBackwardArguments{forward, {given[3], nullptr, given[6], given[7], given[8]}})});
}

}  // namespace

extern "C" {

/// `path` is a schedule, or empty for an operation that takes none. `program` is "stored" for the schedule's own,
/// "heuristic" for what a plan makes without one, or "sm_80" for the same on the sm_80 source.
const char* ziggs_plan(const char* path, const char* operation, const char* program, const int64_t* numbers,
                       size_t number_count, const Tensor* tensors, size_t tensor_count, int device, void** plan,
                       size_t* workspace_bytes) {
  return error_of([&] {
    const BindRequest request{operation, {numbers, number_count}, {tensors, tensor_count}, device};
    const BoundPlan bound =
        *path == '\0' ? bind_unscheduled(request) : bind_scheduled(request, load_schedule(path), program);
    *workspace_bytes = bound.workspace_bytes;
    *plan = new BoundPlan(bound);
  });
}

const char* ziggs_run(const void* plan, void* workspace, size_t workspace_bytes, Stream stream) {
  return error_of([&] { static_cast<const BoundPlan*>(plan)->run({workspace, workspace_bytes}, stream); });
}
}
