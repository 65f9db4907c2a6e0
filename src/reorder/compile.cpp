#include "reorder/compile.hpp"

#include "reorder/search.hpp"
#include "ziggs/schedule.hpp"

namespace ziggs {

Compiled compile_workload(const Workload& workload, const Ordering& ordering) {
  constexpr double margin = 0.95;  // The model cannot tell closer times apart.
  std::optional<Reordered> other = find_reordered(workload, ordering, margin);
  if (!other) return compile_program(workload.mask, workload.goal, ordering);
  Compiled compiled = compile_program(other->held, workload.goal, ordering);
  other->adopt(compiled.program, workload.goal);
  return compiled;
}

Schedule compile(const Mask& mask, const Problem& problem, const CompileOptions& options) {
  Schedule schedule{.mask = mask, .cell_tokens = options.cell_tokens, .programs = {}};
  for (const Operation pass : passes_of(options.operation)) {
    const Workload workload(pass, mask, options.cell_tokens, problem, find_target(options.gpu, options.smem_bytes));
    schedule.programs.push_back(compile_workload(workload, {.kind = options.order, .seed = options.seed}).program);
  }
  return schedule;
}

}  // namespace ziggs
