// A C interface to the plans, so that the benchmarks can time Ziggs and its peers on the same tensors in one process.
#include <memory>

#include "ops/program.hpp"
#include "schedule/select.hpp"
#include "support/names.hpp"
#include "tools/bench/error.hpp"
#include "ziggs/softmax.hpp"

using namespace ziggs;

namespace {

/// A plan with its tensors.
using BoundPlan = std::function<void(Workspace, Stream)>;

template <class Enum>
Enum named(std::string_view name, std::span<const std::string_view> names) {
  if (const auto found = find_named<Enum>(names, name)) return *found;
  refuse("'", name, "' is unknown.");
}

BoundPlan plan_softmax(const Schedule& schedule, const Problem& problem, void* const* data) {
  const Axes shape = BlockLayout(schedule.mask, schedule.cell_tokens).shape(problem.batch, problem.heads);
  const SoftmaxArguments arguments{Tensor::contiguous(data[0], problem.dtype, shape),
                                   Tensor::contiguous(data[1], problem.dtype, shape)};
  return [plan = SoftmaxPlan(schedule, problem), arguments](Workspace, Stream stream) { plan.run(arguments, stream); };
}

/// The sm_80 source under the A100's shared memory, on this card.
Target as_sm_80(Target target) {
  target.arch = 80;
  target.smem_bytes = std::min(target.smem_bytes, find_target("a100").smem_bytes);
  return target;
}

}  // namespace

extern "C" {

/// Plans an operation on contiguous tensors. `sizes` is batch, heads, key/value heads and dim. `data` has the inputs
/// and then the output, in the order of the operation's arguments. `program` is "stored" for the schedule's own,
/// "heuristic" for what a plan makes without one, or "sm_80" for the same on the sm_80 source.
const char* ziggs_plan(const char* path, const char* operation, const char* dtype, const char* program,
                       const int* sizes, void* const* data, void** plan, size_t* workspace_bytes) {
  return error_of([&] {
    const Schedule schedule = load_schedule(path);
    const Problem problem{sizes[0], sizes[1], sizes[2], sizes[3], sizes[3], named<DataType>(dtype, dtype_names)};
    if (std::string_view(operation) == "softmax") {
      *plan = new BoundPlan(plan_softmax(schedule, problem, data));
      return;
    }
    const Device& device = open_device();
    const std::string_view wanted = program;
    const auto workload = std::make_shared<const Workload>(named<Operation>(operation, operation_names), schedule.mask,
                                                           schedule.cell_tokens, problem,
                                                           wanted == "sm_80" ? as_sm_80(device.target) : device.target);
    const Program* stored = select_program(schedule, workload->goal);
    if (wanted == "stored" && stored == nullptr) refuse(path, " has no program for this problem on this card.");
    const auto gpu = std::make_shared<const GpuProgram>(
        device, *workload, wanted == "stored" ? *stored : compile_program(workload->mask, workload->goal, {}).program);

    Operands operands = contiguous_operands(*workload);
    std::array inputs{&operands.held, &operands.keys, &operands.sparse, &operands.values};
    if (workload->goal.operation == Operation::linear) std::swap(inputs[2], inputs[3]);
    for (ConstTensor* input : inputs) {
      if (input->elements() > 0) input->data = *data++;
    }
    operands.out.data = *data;
    *workspace_bytes = gpu->workspace_bytes(operands);
    *plan = new BoundPlan([=](Workspace workspace, Stream stream) { gpu->run(operands, workspace, stream); });
  });
}

const char* ziggs_run(const void* plan, void* workspace, size_t workspace_bytes, Stream stream) {
  return error_of([&] { (*static_cast<const BoundPlan*>(plan))({workspace, workspace_bytes}, stream); });
}
}
