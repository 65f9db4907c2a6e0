#include "ops/packed_linear.hpp"

#include <algorithm>

#include "cpu/arguments.hpp"
#include "support/parallel.hpp"
#include "weights/layout.hpp"
#include "weights/linear.hpp"
#include "weights/numbers.hpp"

namespace ziggs {
namespace {

/// TMA's coordinates are signed, and tiles are numbered in 32 bits.
constexpr int64_t max_tokens = int64_t{1} << 30;
constexpr int64_t max_outputs = int64_t{1} << 40;

}  // namespace

void check_arguments(const PackedLinearArguments& arguments, const PackedLinearProblem& problem) {
  check_arguments(arguments, problem.layout);
  check_tensor("x", arguments.x, arguments.x.shape, problem.x);
  check_tensor("out", arguments.out, arguments.out.shape, problem.out);
  const int64_t most = std::min(max_tokens, max_outputs / problem.layout.rows);
  if (arguments.x.shape[2] > most)
    refuse("x has ", arguments.x.shape[2], " tokens, but a run takes at most ", most, ".");
}

GpuPackedLinear::GpuPackedLinear(const Device& device, const Target& target, const PackedLinearProblem& problem,
                                 std::vector<TunedTiles> tuned)
    : problem_(problem),
      weights_bytes_(slab_layout(problem.layout).bytes),
      planner_(problem.layout, target),
      tuned_(usable_tiles(std::move(tuned), problem.layout, target)),
      shapes_(tile_shapes(target)),
      kernels_(shapes_.size()) {
  const WeightType type = problem.layout.type;
  if (!is_quantised(type) && problem.x != data_type_of(type)) {
    refuse("the weights are ", name_of(type), ", so x must be too.");
  }
  parallel_for(shapes_.size(), [&](size_t index) {
    kernels_[index] = std::make_unique<const PackedKernels>(device, target, problem, shapes_[index]);
  });
}

std::pair<const PackedKernels&, packed::TileOrder> GpuPackedLinear::pick(std::optional<TileChoice> choice,
                                                                         int64_t tokens) const {
  const TileChoice chosen = choice ? *choice : choose_tiles(planner_, tuned_, tokens);
  return {*kernels_.at(std::ranges::find(shapes_, chosen.tile) - shapes_.begin()), planner_.order(chosen, tokens)};
}

size_t GpuPackedLinear::workspace_bytes(const PackedLinearArguments& arguments,
                                        std::optional<TileChoice> choice) const {
  check_arguments(arguments, problem_);
  if (arguments.x.shape[2] == 0) return 0;
  const auto [kernels, order] = pick(choice, arguments.x.shape[2]);
  return kernels.workspace_bytes(arguments, order);
}

void GpuPackedLinear::run(std::span<const std::byte> weights, const PackedLinearArguments& arguments,
                          Workspace workspace, Stream stream, std::optional<TileChoice> choice) const {
  check_arguments(arguments, problem_);
  if (weights.size() != weights_bytes_) {
    refuse("the weights have ", weights.size(), " bytes, but arrange_weights gives ", weights_bytes_,
           " for this plan's.");
  }
  if (weights.data() == nullptr || reinterpret_cast<uintptr_t>(weights.data()) % 16 != 0) {
    refuse("the weights are null, or are not aligned to 16 bytes.");
  }
  if (arguments.x.shape[2] == 0) return;
  const auto [kernels, order] = pick(choice, arguments.x.shape[2]);
  kernels.run(weights.data(), arguments, order, workspace, stream);
}

PackedLinearPlan::PackedLinearPlan(const PackedLinearProblem& problem, const PackedLinearOptions& options) {
  if (options.device == cpu_device) refuse("this plan is for a GPU. On the CPU, call packed_linear_on_cpu.");
  std::vector<TunedTiles> tuned;
  if (!options.tuning.empty()) tuned = read_tuned_tiles(options.tuning);
  const Device& device = open_device(options.device);
  gpu_ = std::make_shared<const GpuPackedLinear>(device, device.target, problem, std::move(tuned));
}

size_t PackedLinearPlan::workspace_bytes(const PackedLinearArguments& arguments) const {
  return gpu_->workspace_bytes(arguments);
}

void PackedLinearPlan::run(std::span<const std::byte> weights, const PackedLinearArguments& arguments,
                           Workspace workspace, Stream stream) const {
  gpu_->run(weights, arguments, workspace, stream);
}

}  // namespace ziggs
