#include "reorder/compile.hpp"

#include <algorithm>

#include "reorder/search.hpp"
#include "ziggs/schedule.hpp"

namespace ziggs {

Compiled compile_workload(const Workload& workload, const Ordering& ordering, std::span<const Program> others) {
  const auto known = std::ranges::find_if(others, [](const Program& other) { return !other.parts.empty(); });
  const std::optional<Reordered> tokens =
      known != others.end() ? reuse_parts(workload, known->parts) : find_reordered(workload, ordering);
  if (!tokens) return compile_program(workload.mask, workload.goal, ordering);
  Compiled compiled = compile_program(tokens->held, workload.goal, ordering);
  tokens->adopt(compiled.program, workload.goal);
  return compiled;
}

Schedule compile(const Mask& mask, const Problem& problem, const CompileOptions& options) {
  Schedule schedule{.mask = mask, .cell_tokens = options.cell_tokens, .programs = {}};
  for (const Operation pass : passes_of(options.operation)) {
    const Workload workload(pass, mask, options.cell_tokens, problem, find_target(options.gpu, options.smem_bytes));
    schedule.programs.push_back(
        compile_workload(workload, {.kind = options.order, .seed = options.seed}, schedule.programs).program);
  }
  return schedule;
}

}  // namespace ziggs
