// Tunes attention under a dynamic mask. The times include planning.
#include "ops/dynamic_pass.hpp"
#include "ops/tuning.hpp"
#include "report/figures.hpp"
#include "support/names.hpp"
#include "target/configs.hpp"
#include "tune/gpu/bench.hpp"
#include "tune/operations.hpp"

namespace ziggs {

Measurement tune_dynamic(const SampleMask& sample, Operation pass, const Progress& progress) {
  const Device& device = open_device();
  const auto workload =
      std::make_shared<const Workload>(pass, sample.pattern().mask, 1, sample.pattern().problem, device.target);
  const Goal& goal = workload->goal;
  progress("making random inputs");
  const auto make_trial = set_up_bench(device, workload);
  const DeviceBuffer bytes = DeviceBuffer::holding(device, sample.bytes());
  const DynamicMask mask = sample.at(bytes.data());
  const bool shared = mask.is_shared(goal.problem);
  const std::vector<KernelConfig> kernels = dynamic_kernels(goal, sample.block(), shared);

  std::vector<Candidate> candidates;
  for (const KernelConfig& kernel : kernels) {
    const auto prepare = [&, kernel] {
      const auto plan = std::make_shared<const DynamicPass>(device, goal, sample.block(), shared, kernel);
      const auto run = [&, plan](Operands operands, Workspace workspace) {
        operands.options.query_offset = sample.query_offset();
        plan->run(mask, operands, workspace, nullptr);
      };
      const auto needed = [&, plan](const Operands& operands) { return plan->workspace_bytes(mask, operands); };
      return Prepared{.trial = make_trial({needed, run})};
    };
    candidates.push_back({describe(kernel), prepare});
  }
  const Verdict verdict = race_against_default(candidates, progress);
  const Figures figures =
      count_figures(workload->user_mask, workload->mask, goal.block, compile_program(workload->mask, goal, {}).program);
  return {name_of(pass), verdict, figures.floor_us, kernel_to_store(goal, sample.block(), kernels[verdict.winner])};
}

}  // namespace ziggs
