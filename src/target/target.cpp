#include "target/target.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <ranges>

#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr int max_attention_dim = 256;
constexpr int max_dim = 1 << 24;

/// "NVIDIA H100 PCIe" becomes "h100-pcie".
std::string slug(std::string_view name) {
  if (name.starts_with("NVIDIA ")) name.remove_prefix(7);
  std::string result;
  for (const unsigned char letter : name) {
    result += std::isalnum(letter) != 0 ? static_cast<char>(std::tolower(letter)) : '-';
  }
  return result;
}

void check_dims(const Problem& problem, int multiple, int most) {
  for (const auto& [name, dim] : {std::pair{"head dim", problem.head_dim}, {"value dim", problem.value_dim}}) {
    if (dim >= multiple && dim <= most && dim % multiple == 0) continue;
    refuse("the ", name, " is ", dim, ", but it must be ", multiple > 1 ? concat("a multiple of ", multiple, " ") : "",
           "from ", multiple, " to ", most, ".");
  }
}

}  // namespace

std::span<const Target> known_targets() {
  // The H100's bandwidths were measured. The other rates come from data sheets, or are scaled from the H100's.
  static const std::array<Target, 5> targets{{
      {"a100", 80, 108, 166912, 1.41, 1800, 4500, 40, 2048},
      {"a10", 86, 72, 101376, 1.69, 550, 1800, 6, 1024},
      {"l40s", 89, 142, 101376, 2.52, 780, 4500, 96, 1024},
      {"h100", 90, 132, 232448, 1.755, 3000, 7600, 50, 4096},
      {"h200", 90, 132, 232448, 1.755, 4300, 7600, 50, 4096},
  }};
  return targets;
}

Target find_target(std::string_view name, int smem_budget_bytes) {
  const auto targets = known_targets();
  const auto found = std::ranges::find(targets, slug(name), &Target::name);
  if (found == targets.end()) {
    refuse("there is no GPU named '", name, "'. Choose one of ", join(targets | std::views::transform(&Target::name)),
           ".");
  }
  return with_smem_budget(*found, smem_budget_bytes);
}

Target with_smem_budget(Target target, int smem_budget_bytes) {
  if (smem_budget_bytes < 0 || smem_budget_bytes > target.smem_bytes) {
    refuse("the shared-memory budget is ", smem_budget_bytes, " bytes, but a thread block on the ", target.name,
           " has from 1 to ", target.smem_bytes, ".");
  }
  if (smem_budget_bytes > 0) target.smem_bytes = smem_budget_bytes;
  return target;
}

Target identify_target(std::string_view device_name, int arch, int multiprocessors, int smem_bytes) {
  const std::string name = slug(device_name);
  if (arch < 80) fail("the ", device_name, " is an sm_", arch, " card, but Ziggs needs sm_80 or later.");
  Target target = known_targets().front();
  for (const Target& known : known_targets()) {
    const bool same_model = name == known.name || name.starts_with(known.name + "-");
    // PCIe and NVL boards share a model's name, but not its clocks or its memory.
    const bool other_board = name.contains("pcie") || name.contains("nvl");
    if (same_model && !other_board && known.arch == arch && known.multiprocessors == multiprocessors) return known;
    if (known.arch <= arch && known.arch > target.arch) target = known;
  }
  target.name =
      !std::ranges::contains(known_targets(), name, &Target::name) ? name : concat(name, "-", multiprocessors);
  target.arch = arch;
  target.multiprocessors = multiprocessors;
  target.smem_bytes = smem_bytes;
  return target;
}

void check_problem(const Problem& problem, const MaskShape& shape) {
  if (problem.batch < 1 || problem.heads < 1 || problem.kv_heads < 1) {
    refuse("the batch, heads and key/value heads are ", problem.batch, ", ", problem.heads, " and ", problem.kv_heads,
           ", but each must be at least 1.");
  }
  if (problem.heads % problem.kv_heads != 0) {
    refuse("there are ", problem.heads, " heads, which is not a multiple of the ", problem.kv_heads,
           " key/value heads.");
  }
  check_dims(problem, 1, max_dim);
  if (shape.heads != 1 && shape.heads != problem.heads) {
    refuse("the mask has ", shape.heads, " heads, but the problem has ", problem.heads,
           ". A mask has one head, or one for each query head.");
  }
  if (shape.batch != 1 && shape.batch != problem.batch) {
    refuse("the mask has ", shape.batch, " batch items, but the problem has ", problem.batch,
           ". A mask has one item, or one for each item of the batch.");
  }
}

void check_problem(Operation operation, const Problem& problem, const MaskShape& shape) {
  if (is_attention(operation)) check_dims(problem, 8, max_attention_dim);
  check_problem(problem, shape);
}

}  // namespace ziggs
