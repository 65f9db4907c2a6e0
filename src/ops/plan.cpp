#include "ziggs/plan.hpp"

#include "cpu/executor.hpp"
#include "ops/operands.hpp"
#include "ops/program.hpp"
#include "reorder/compile.hpp"
#include "schedule/select.hpp"
#include "support/names.hpp"
#include "support/parallel.hpp"

namespace ziggs {
namespace {

Compiled compile_at_once(const Workload& workload, const Schedule& schedule, const PlanOptions& options) {
  if (options.strict) {
    const Problem& problem = workload.goal.problem;
    refuse("the schedule has no program for ", name_of(workload.goal.operation), " on the ", workload.goal.target.name,
           " with a head dim of ", problem.head_dim, ", a value dim of ", problem.value_dim, ", ",
           problem.heads * problem.streamed_heads, " heads on ", problem.kv_heads,
           ", and this dtype and options. Compile or tune it for those, or do not ask for a strict plan.");
  }
  const OrderTable table = options.table.empty() ? OrderTable() : read_table(options.table);
  return compile_workload(workload, {.kind = OrderKind::greedy, .table = &table}, schedule.programs);
}

/// The CPU can follow any card's program, so it stands in for a card that the schedule serves.
Target target_for_cpu(const Schedule& schedule, Operation pass, const Problem& problem) {
  for (const Target& target : known_targets()) {
    if (select_program(schedule, make_goal(pass, problem, schedule.mask.shape(), target)) != nullptr) return target;
  }
  return find_target(CompileOptions().gpu);
}

}  // namespace

template <class Arguments>
Plan<Arguments>::Plan(const Schedule& schedule, const Problem& problem, const PlanOptions& options) {
  const Device* device = options.device == cpu_device ? nullptr : &open_device(options.device);
  const std::vector<Operation> passes = passes_of(Arguments::operation);
  std::vector<PlanSource> sources(passes.size());
  cpu_.resize(device == nullptr ? passes.size() : 0);
  gpu_.resize(passes.size() - cpu_.size());
  parallel_for(passes.size(), [&](size_t pass) {
    const auto workload = std::make_shared<const Workload>(
        passes[pass], schedule.mask, schedule.cell_tokens, problem,
        device != nullptr ? device->target : target_for_cpu(schedule, passes[pass], problem));
    const Program* stored = select_program(schedule, workload->goal);
    const Compiled made = stored == nullptr ? compile_at_once(*workload, schedule, options) : Compiled{};
    const bool from_table = made.table_hits > 0 && made.table_misses == 0;
    sources[pass] = stored != nullptr ? PlanSource::schedule : from_table ? PlanSource::table : PlanSource::heuristic;
    const Program& program = stored != nullptr ? *stored : made.program;
    if (device == nullptr) {
      cpu_[pass] = std::make_shared<const CpuProgram>(workload, program);
    } else {
      if (stored == nullptr && is_attention(passes[pass])) load_default_kernels(*device, workload->goal);
      gpu_[pass] = std::make_shared<const GpuProgram>(*device, *workload, program);
    }
  });
  source_ = std::ranges::max(sources);
}

template <class Arguments>
size_t Plan<Arguments>::workspace_bytes(const Arguments& arguments) const {
  const Operands operands = operands_of(arguments);
  size_t most = 0;
  for (const auto& pass : gpu_) most = std::max(most, pass->workspace_bytes(operands));
  return most + notes_workspace_bytes(operands, gpu_.size());
}

template <class Arguments>
void Plan<Arguments>::run(const Arguments& arguments, Workspace workspace, Stream stream) const {
  Operands operands = operands_of(arguments);
  std::vector<Notes> host_notes;
  if (cpu_.size() > 1) {
    cpu_.front()->check(operands);
    host_notes.resize(count_notes(operands.held));
    operands.notes = host_notes.data();
  } else if (gpu_.size() > 1) {
    check_workspace(workspace, workspace_bytes(arguments));
    take_notes(operands, workspace, gpu_.size());
  }
  for (const auto& pass : cpu_) pass->run(operands);
  for (const auto& pass : gpu_) pass->run(operands, workspace, stream);
}

template class Plan<AttentionArguments>;
template class Plan<AttentionBackwardArguments>;
template class Plan<SddmmArguments>;
template class Plan<SpmmArguments>;
template class Plan<TransposedSpmmArguments>;
template class Plan<LinearArguments>;

}  // namespace ziggs
