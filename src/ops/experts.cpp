#include "ops/experts.hpp"

#include <algorithm>
#include <array>

#include "cpu/arguments.hpp"
#include "cpu/experts.hpp"
#include "ops/operands.hpp"
#include "support/math.hpp"

namespace ziggs {
namespace {

constexpr int max_dim = 1 << 20;
/// Rows are numbered in 32 bits, and TMA's coordinates are signed.
constexpr int64_t max_assignments = int64_t{1} << 30;

void check_rows(const char* name, const ConstTensor& tensor, const Axes& shape, DataType dtype) {
  check_tensor(name, tensor, shape, dtype);
  if (tensor.elements() == 0) return;
  check_address(name, tensor.data, 16);
  if (!has_aligned_rows(tensor) || !fits_tensor_map(tensor) || (shape[2] > 1 && tensor.strides[2] < shape[3])) {
    refuse(name, " has the strides ", show(tensor.strides), ", but the last must be 1, the others must be positive ",
           "multiples of 8, and rows must not overlap. Pass a contiguous copy.");
  }
}

/// The number of projections that the activation takes.
int64_t parts_of(const ExpertsProblem& problem) { return problem.activation == Activation::swiglu ? 2 : 1; }

ConstTensor part_of(ConstTensor tensor, int64_t part) {
  tensor.data = static_cast<const u16*>(tensor.data) + tensor.offset(0, part, 0);
  tensor.shape[1] = 1;
  return tensor;
}

/// As Form::to_weights takes its operands.
ConstTensor windows_of(const ConstTensor& rows) {
  return {rows.data,
          rows.dtype,
          {1, rows.shape[2], gemm::slot_depth, rows.shape[3]},
          {0, rows.strides[2], rows.strides[2], 1}};
}

gemm::Exchange exchange(const ConstTensor& tokens, const Tensor& sorted) {
  return {rows_of(tokens), static_cast<char*>(sorted.data), static_cast<u32>(sorted.shape[3] * sizeof(u16))};
}

gemm::RoutingWeights weights_of(const ConstTensor& weights) {
  return {const_cast<void*>(weights.data), weights.strides[2], weights.strides[3], weights.dtype == DataType::fp32};
}

enum class Direction : uint8_t { forward, backward };

struct ExpertsScratch {
  gemm::Routing routing;
  Tensor sorted;  ///< The gathered tokens, and later what is combined.
  Tensor hidden;
  Tensor to_sorted;  ///< The gathered gradient of the output.
  Tensor to_projections;
  size_t bytes;
};

ExpertsScratch carve(const ExpertsProblem& problem, int64_t tokens, Direction direction, void* workspace) {
  const int64_t rows = tokens * problem.top_k;
  const int64_t chunk = round_up(rows / gemm::max_chunks + 1, gemm::routing_threads);
  WorkspaceCarver carver(workspace);
  const auto words = [&](int64_t count) { return carver.take<u32>(count); };
  const auto matrices = [&](int64_t count, int64_t columns) {
    return Tensor::contiguous(carver.take(count * rows * columns * sizeof(u16)), problem.dtype,
                              {1, count, rows, columns});
  };
  const bool backward = direction == Direction::backward;
  const size_t most_tiles = rows / gemm::tile_rows + problem.experts;
  return {.routing = {.experts = static_cast<u32>(problem.experts),
                      .top_k = static_cast<u32>(problem.top_k),
                      .assignments = static_cast<u32>(rows),
                      .chunk_assignments = static_cast<u32>(chunk),
                      .chunks = static_cast<u32>(ceil_div(rows, chunk)),
                      .positions = words(rows),
                      .counts = words(gemm::max_chunks * problem.experts),
                      .first_rows = words(problem.experts + 1),
                      .tiles = carver.take<gemm::Band>(most_tiles),
                      .tile_count = words(1)},
          .sorted = matrices(1, problem.model_dim),
          .hidden = matrices(1, problem.hidden_dim),
          .to_sorted = backward ? matrices(1, problem.model_dim) : Tensor{},
          .to_projections = backward ? matrices(parts_of(problem), problem.hidden_dim) : Tensor{},
          .bytes = carver.bytes()};
}

void check_tokens(int64_t tokens, const ExpertsProblem& problem) {
  check_size("the number of tokens", tokens, 0, max_assignments / problem.top_k);
}

void check_problem(const ExpertsProblem& problem) {
  check_size("the number of experts", problem.experts, 1, gemm::max_experts);
  check_size("top k", problem.top_k, 1, gemm::max_experts);
  check_size("the model dim", problem.model_dim, 8, max_dim, 8);
  check_size("the hidden dim", problem.hidden_dim, 8, max_dim, 8);
  if (problem.dtype == DataType::fp32) refuse("the dtype is fp32, but the experts need bf16 or fp16.");
}

void check_inputs(const ExpertsArguments& arguments, const ExpertsProblem& problem) {
  const int64_t tokens = arguments.x.shape[2];
  check_tokens(tokens, problem);
  check_rows("x", arguments.x, {1, 1, tokens, problem.model_dim}, problem.dtype);
  check_rows("up", arguments.up, {1, problem.experts, problem.hidden_dim, problem.model_dim}, problem.dtype);
  check_rows("down", arguments.down, {1, problem.experts, problem.model_dim, problem.hidden_dim}, problem.dtype);
  if (arguments.projections.data != nullptr) {
    check_rows("projections", arguments.projections, {1, parts_of(problem), tokens * problem.top_k, problem.hidden_dim},
               problem.dtype);
  }
  if (problem.activation == Activation::swiglu) {
    check_rows("gate", arguments.gate, arguments.up.shape, problem.dtype);
  } else if (arguments.gate.data != nullptr) {
    refuse("gate is given, but the plan is for GELU, which has none.");
  }
  const ConstTensor& weights = arguments.routing_weights;
  check_tensor("routing_weights", weights, {1, 1, tokens, problem.top_k},
               weights.dtype == DataType::fp32 ? weights.dtype : problem.dtype);
  if (tokens == 0) return;
  std::visit([](const auto* data) { check_address("indices", data, sizeof(*data)); }, arguments.indices);
}

}  // namespace

KernelVariant experts_variant(const ExpertsProblem& problem, const Target& target, int arch) {
  check_problem(problem);
  return {.file = "experts.cu",
          .arch = arch,
          .hopper = target.is_hopper(),
          .dtype = problem.dtype,
          .constants = concat("constexpr bool gated = ", problem.activation == Activation::swiglu, ";\n")};
}

void check_arguments(const ExpertsArguments& arguments, const ExpertsProblem& problem) {
  check_inputs(arguments, problem);
  check_rows("out", arguments.out, arguments.x.shape, problem.dtype);
}

void check_arguments(const ExpertsArguments& arguments, const ExpertsGradients& gradients,
                     const ExpertsProblem& problem) {
  check_inputs(arguments, problem);
  check_rows("the gradient of out", gradients.out, arguments.x.shape, problem.dtype);
  check_rows("the gradient of x", gradients.x, arguments.x.shape, problem.dtype);
  check_gradient("the gradient of routing_weights", gradients.routing_weights, arguments.routing_weights);
  if (problem.activation == Activation::swiglu) {
    check_rows("the gradient of gate", gradients.gate, arguments.gate.shape, problem.dtype);
  }
  check_rows("the gradient of up", gradients.up, arguments.up.shape, problem.dtype);
  check_rows("the gradient of down", gradients.down, arguments.down.shape, problem.dtype);
}

GpuExperts::GpuExperts(const Device& device, const Target& target, const ExpertsProblem& problem)
    : device_(device),
      problem_(problem),
      variant_(experts_variant(problem, target, device.target.arch)),
      tiling_(gemm::tiling_for(variant_.hopper)),
      rank_(device, variant_, "rank_assignments"),
      list_(device, variant_, "list_tiles"),
      gather_(device, variant_, "gather_rows"),
      up_(device, variant_, "up_product", tiling_.smem_bytes()),
      down_(device, variant_, "down_product", tiling_.smem_bytes()),
      combine_(device, variant_, "combine_rows"),
      row_gradients_(device, variant_, "row_gradients", tiling_.smem_bytes()),
      weight_gradients_(device, variant_, "weight_gradients", tiling_.smem_bytes()),
      activation_gradients_(device, variant_, "activation_gradients") {}

size_t GpuExperts::workspace_bytes(int64_t tokens) const {
  check_tokens(tokens, problem_);
  return tokens == 0 ? 0 : carve(problem_, tokens, Direction::forward, nullptr).bytes;
}

size_t GpuExperts::backward_workspace_bytes(int64_t tokens) const {
  check_tokens(tokens, problem_);
  return carve(problem_, tokens, Direction::backward, nullptr).bytes;
}

/// The launches of one run, in either direction.
class GpuExperts::Pass {
 public:
  Pass(const GpuExperts& plan, const ExpertsArguments& arguments, Direction direction, Workspace workspace,
       Stream stream)
      : scratch(carve(plan.problem_, arguments.x.shape[2], direction, workspace.data)),
        plan_(plan),
        arguments_(arguments),
        stream_(stream),
        scope_(plan.device_) {
    check_workspace(workspace, scratch.bytes);
    scratch.routing.indices = std::visit([](const void* data) { return data; }, arguments.indices);
    scratch.routing.wide_indices = std::holds_alternative<const int64_t*>(arguments.indices);
  }

  /// Gathers x, and any other tensor of tokens.
  void sort(const gemm::Exchange& other = {}) const {
    const gemm::Routing& routing = scratch.routing;
    plan_.rank_.launch({std::max(routing.chunks, 1U), gemm::routing_threads}, stream_, routing);
    follow(plan_.list_, {1, plan_.problem_.experts}, routing);
    for_each_assignment(plan_.gather_, exchange(arguments_.x, scratch.sorted), other);
  }

  template <class... Arguments>
  void for_each_assignment(const Kernel& kernel, Arguments... arguments) const {
    follow(kernel, {ceil_div(scratch.routing.assignments, gemm::routing_threads / 32), gemm::routing_threads},
           scratch.routing, arguments...);
  }

  /// The weights that make the projections.
  [[nodiscard]] std::array<ConstTensor, 2> gate_and_up() const {
    return {plan_.problem_.activation == Activation::swiglu ? arguments_.gate : arguments_.up, arguments_.up};
  }

  void project_up(const Tensor& projections) const {
    multiply(plan_.up_, scratch.sorted, gate_and_up(), scratch.hidden, projections);
  }

  void multiply(const Kernel& kernel, const ConstTensor& left, const std::array<ConstTensor, 2>& right,
                const Tensor& out, const Tensor& projections = {}) const {
    const gemm::Tiling& tiling = plan_.tiling_;
    const auto operand = [&](const ConstTensor& tensor, int box_rows) {
      const bool mapped = plan_.variant_.hopper && tensor.elements() > 0;
      return Operand{mapped ? make_tensor_map(tensor, box_rows) : TensorMap{}, rows_of(tensor)};
    };
    const bool transposed = &kernel == &plan_.row_gradients_ || &kernel == &plan_.weight_gradients_;
    const int right_rows = transposed ? gemm::box_rows : tiling.half_columns;
    const int64_t blocks = plan_.device_.target.multiprocessors / tiling.cluster_blocks * tiling.cluster_blocks;
    follow(kernel, {blocks, gemm::product_threads, tiling.smem_bytes()},
           gemm::Product{.left = operand(left, gemm::box_rows),
                         .right = {operand(right[0], right_rows), operand(right[1], right_rows)},
                         .out = rows_of(out),
                         .projections = rows_of(projections),
                         .tiles = scratch.routing.tiles,
                         .tile_count = scratch.routing.tile_count,
                         .first_rows = scratch.routing.first_rows,
                         .experts = scratch.routing.experts,
                         .parts = static_cast<u32>(left.shape[1])});
  }

  void combine(const Tensor& out, const gemm::RoutingWeights& weights) const {
    follow(plan_.combine_, {out.shape[2], gemm::routing_threads}, scratch.routing, exchange(out, scratch.sorted),
           weights);
  }

  ExpertsScratch scratch;

 private:
  template <class... Arguments>
  void follow(const Kernel& kernel, Grid grid, const Arguments&... arguments) const {
    grid.dependent = plan_.variant_.hopper;
    if (grid.blocks > 0) kernel.launch(grid, stream_, arguments...);
  }

  const GpuExperts& plan_;
  const ExpertsArguments& arguments_;
  Stream stream_;
  DeviceScope scope_;
};

void GpuExperts::run(const ExpertsArguments& arguments, Workspace workspace, Stream stream) const {
  check_arguments(arguments, problem_);
  if (arguments.x.shape[2] == 0) return;
  const Pass pass(*this, arguments, Direction::forward, workspace, stream);
  pass.sort();
  pass.project_up(arguments.projections);
  pass.multiply(down_, pass.scratch.hidden, {arguments.down, arguments.down}, pass.scratch.sorted);
  pass.combine(arguments.out, weights_of(arguments.routing_weights));
}

void GpuExperts::run_backward(const ExpertsArguments& arguments, const ExpertsGradients& gradients, Workspace workspace,
                              Stream stream) const {
  check_arguments(arguments, gradients, problem_);
  const Pass pass(*this, arguments, Direction::backward, workspace, stream);
  const ExpertsScratch& scratch = pass.scratch;
  const auto sum_over_rows = [&](const ConstTensor& left, const ConstTensor& right, const Tensor& out) {
    pass.multiply(weight_gradients_, windows_of(left), {windows_of(right), windows_of(right)}, out);
  };
  const bool kept = arguments.projections.data != nullptr;

  pass.sort(exchange(gradients.out, scratch.to_sorted));
  if (!kept) pass.project_up(scratch.to_projections);
  pass.multiply(row_gradients_, scratch.to_sorted, {arguments.down, arguments.down}, scratch.hidden);
  pass.for_each_assignment(activation_gradients_,
                           gemm::Slopes{.projections = rows_of(kept ? arguments.projections : scratch.to_projections),
                                        .to_projections = rows_of(scratch.to_projections),
                                        .hidden = rows_of(scratch.hidden),
                                        .weights = weights_of(arguments.routing_weights),
                                        .to_weights = weights_of(gradients.routing_weights)});
  sum_over_rows(scratch.to_sorted, scratch.hidden, gradients.down);
  if (problem_.activation == Activation::swiglu) {
    sum_over_rows(part_of(scratch.to_projections, 0), scratch.sorted, gradients.gate);
  }
  sum_over_rows(part_of(scratch.to_projections, parts_of(problem_) - 1), scratch.sorted, gradients.up);
  pass.multiply(row_gradients_, scratch.to_projections, pass.gate_and_up(), scratch.sorted);
  pass.combine(gradients.x, {});
}

ExpertsPlan::ExpertsPlan(const ExpertsProblem& problem, std::optional<int> device) : problem_(problem) {
  check_problem(problem);
  if (device == cpu_device) return;
  const Device& opened = open_device(device);
  gpu_ = std::make_shared<const GpuExperts>(opened, opened.target, problem);
}

size_t ExpertsPlan::workspace_bytes(int64_t tokens) const { return gpu_ ? gpu_->workspace_bytes(tokens) : 0; }

size_t ExpertsPlan::backward_workspace_bytes(int64_t tokens) const {
  return gpu_ ? gpu_->backward_workspace_bytes(tokens) : 0;
}

void ExpertsPlan::run(const ExpertsArguments& arguments, Workspace workspace, Stream stream) const {
  if (gpu_) return gpu_->run(arguments, workspace, stream);
  check_arguments(arguments, problem_);
  run_experts_on_cpu(problem_, arguments);
}

void ExpertsPlan::run_backward(const ExpertsArguments& arguments, const ExpertsGradients& gradients,
                               Workspace workspace, Stream stream) const {
  if (gpu_) return gpu_->run_backward(arguments, gradients, workspace, stream);
  check_arguments(arguments, gradients, problem_);
  run_experts_backward_on_cpu(problem_, arguments, gradients);
}

}  // namespace ziggs
