#include "schedule/select.hpp"

#include <utility>

#include "target/configs.hpp"

namespace ziggs {

const Program* select_program(const Schedule& schedule, const Goal& goal) {
  const Problem& problem = goal.problem;
  Problem plain = problem;
  plain.features = {};
  const auto merit = [&](const Program& program) { return std::pair(program.problem == plain, program.source); };
  const Program* best = nullptr;
  for (const Program& program : schedule.programs) {
    const bool serves = program.operation == goal.operation && program.gpu == goal.target.name &&
                        program.problem.head_dim == problem.head_dim &&
                        program.problem.value_dim == problem.value_dim &&
                        element_bytes(program.problem.dtype) == element_bytes(problem.dtype) &&
                        program.problem.streamed_heads == problem.streamed_heads && program.recipe.pooled_heads > 0 &&
                        problem.head_group() % program.recipe.pooled_heads == 0 &&
                        !why_illegal(goal.operation, program.recipe.kernel, problem, goal.target);
    if (serves && (best == nullptr || merit(program) > merit(*best))) best = &program;
  }
  return best;
}

}  // namespace ziggs
