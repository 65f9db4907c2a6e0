#include "ops/tuning.hpp"

#include "ops/dynamic_pass.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

constexpr std::string_view entry_tag = "DYNA";

/// bf16 and fp16 take equally long, so they share their entries.
std::string key_of(const Goal& goal, int block) {
  const Problem& problem = goal.problem;
  return choice_fields({goal.target.name},
                       {static_cast<int>(goal.operation), block, problem.heads * problem.streamed_heads,
                        problem.kv_heads, problem.head_dim, problem.value_dim, element_bytes(problem.dtype)});
}

}  // namespace

StoredChoice kernel_to_store(const Goal& goal, int block, const KernelConfig& kernel) {
  return {entry_tag, key_of(goal, block), choice_fields({describe(kernel)}, {})};
}

KernelConfig tuned_kernel(const std::filesystem::path& path, const Goal& goal, int block, bool shared) {
  const std::vector<KernelConfig> kernels = dynamic_kernels(goal, block, shared);
  KernelConfig chosen = kernels.front();
  read_choices(path, entry_tag, key_of(goal, block), [&](ByteReader& reader) {
    const auto named =
        std::ranges::find(kernels, reader.get_string(), [](const KernelConfig& kernel) { return describe(kernel); });
    if (named != kernels.end()) chosen = *named;
  });
  return chosen;
}

DynamicProblem with_tuning(DynamicProblem problem, Operation operation, const std::filesystem::path& tuning,
                           std::optional<int> device) {
  if (!is_attention(operation)) refuse("only attention and its backward pass take a dynamic mask.");
  if (device == cpu_device || tuning.empty()) return problem;
  problem.kernels.clear();
  for (const Operation pass : passes_of(operation)) {
    const Goal goal = make_goal(pass, problem.problem, {.queries = 1, .keys = 1}, open_device(device).target);
    problem.kernels.push_back(tuned_kernel(tuning, goal, problem.block, problem.shared_mask));
  }
  return problem;
}

}  // namespace ziggs
