// The public plans that take no schedule, on plan.py's tensors.
#include "support/text.hpp"
#include "tools/bench/bound.hpp"
#include "ziggs/decode.hpp"
#include "ziggs/dynamic.hpp"
#include "ziggs/experts.hpp"
#include "ziggs/packed_linear.hpp"
#include "ziggs/topk.hpp"

namespace ziggs {
namespace {

/// The tensors are q, k, v, the blocks' booleans and the output. The problem is followed by the block and causality.
BoundPlan bind_dynamic(const BindRequest& request) {
  const std::span<const Tensor> given = request.tensors;
  const DynamicMask mask{MaskForm::blocks, given[3].data, given[3].shape, request.numbers[5] != 0};
  const DynamicProblem problem{.problem = request.problem(),
                               .block = static_cast<int>(request.numbers[4]),
                               .shared_mask = mask.is_shared(request.problem())};
  return bind_plan(DynamicAttentionPlan(problem, request.device), mask,
                   AttentionArguments{given[0], given[1], given[2], given[4]});
}

/// The tensors are x, the arranged bytes of bf16 weights, and the output. The number is the weights' group.
BoundPlan bind_packed(const BindRequest& request) {
  const PackedLinearArguments arguments{request.tensors[0], {}, request.tensors[2]};
  const WeightLayout layout{arguments.out.shape[3], arguments.x.shape[3], static_cast<int>(request.numbers[0])};
  const PackedLinearPlan plan({layout}, {.device = request.device, .tuning = {}});
  const std::span weights(request.array<const std::byte>(1), request.tensors[1].elements());
  return {plan.workspace_bytes(arguments),
          [=](Workspace workspace, Stream stream) { plan.run(weights, arguments, workspace, stream); }};
}

/// The tensors are the scores, the values and the int64 indices. The number says whether to sort.
BoundPlan bind_topk(const BindRequest& request) {
  const Tensor& scores = request.tensors[0];
  const auto dtype = static_cast<ScoreType>(scores.dtype);
  return bind_plan(TopkPlan(dtype, request.device),
                   TopkArguments{.scores = {scores.data, dtype, scores.shape, scores.strides},
                                 .k = request.tensors[1].shape[3],
                                 .sorted = request.numbers[0] != 0,
                                 .values = request.tensors[1].data,
                                 .indices = request.array<int64_t>(2)});
}

/// The tensors are q, k and the kept blocks. The numbers are the block and k. No block is forced.
BoundPlan bind_selection(const BindRequest& request) {
  return bind_plan(
      SelectionPlan(request.tensors[0].dtype, request.device),
      SelectionArguments{request.tensors[0], request.tensors[1], request.array<bool>(2)},
      SelectionOptions{.block = request.numbers[0], .top_k = request.numbers[1], .sink_blocks = 0, .local_blocks = 0});
}

/// A new token's step. The tensors are q, the cache's keys and values, the page table, the lengths, the summaries, the
/// selection and the output, as Python takes them. The number is k.
BoundPlan bind_decode(const BindRequest& request) {
  const std::span<const Tensor> given = request.tensors;
  const auto by_heads = [](Tensor tensor) {
    std::swap(tensor.shape[1], tensor.shape[2]);
    std::swap(tensor.strides[1], tensor.strides[2]);
    return tensor;
  };
  const auto paged = [](const Tensor& pages) { return PagedTensor{pages.data, false, pages.shape, pages.strides}; };
  const Tensor q = by_heads(given[0]);
  const Requests requests{given[3].shape[2], request.array<int32_t>(3), given[3].shape[3], request.array<int32_t>(4)};
  auto* selection = request.array<int32_t>(6);
  const PageSelectionPlan pages(q.dtype, request.device);
  const PageSummaryArguments summary{paged(given[1]), requests, given[5], 1};
  return in_sequence({{0, [=](Workspace, Stream stream) { pages.summarise(summary, stream); }},
                      bind_plan(pages, PageSelectionArguments{.q = q,
                                                              .summaries = given[5],
                                                              .page = given[1].shape[2],
                                                              .requests = requests,
                                                              .top_k = request.numbers[0],
                                                              .selection = selection}),
                      bind_plan(DecodePlan({q.dtype, false, static_cast<int>(q.shape[3])}, request.device),
                                DecodeArguments{q, paged(given[1]), paged(given[2]), requests, by_heads(given[7]),
                                                selection, given[6].shape[3]})});
}

/// A SwiGLU layer. The tensors are x, the int64 indices, the routing weights, each expert's gate and up weights in one,
/// the down weights and the output. Backward adds the projections, and the gradients of the output, x and the weights.
BoundPlan bind_experts(const BindRequest& request) {
  const std::span<const Tensor> given = request.tensors;
  const auto size = [&](size_t tensor, size_t axis) { return static_cast<int>(given[tensor].shape[axis]); };
  const auto half = [](Tensor both, int64_t index) {
    both.shape[2] /= 2;
    both.data = static_cast<uint16_t*>(both.data) + both.offset(0, 0, index * both.shape[2]);
    return both;
  };
  const ExpertsPlan plan({size(4, 1), size(1, 3), size(4, 2), size(4, 3)}, request.device);
  ExpertsArguments arguments{
      given[0], request.array<int64_t>(1), given[2], half(given[3], 0), half(given[3], 1), given[4], given[5]};
  if (given.size() == 6) {
    return {plan.workspace_bytes(size(0, 2)),
            [=](Workspace workspace, Stream stream) { plan.run(arguments, workspace, stream); }};
  }
  arguments.projections = given[6];
  const ExpertsGradients gradients{given[7], given[8], given[9], half(given[10], 0), half(given[10], 1), given[11]};
  return {plan.backward_workspace_bytes(size(0, 2)), [=](Workspace workspace, Stream stream) {
            plan.run(arguments, workspace, stream);
            plan.run_backward(arguments, gradients, workspace, stream);
          }};
}

}  // namespace

BoundPlan bind_unscheduled(const BindRequest& request) {
  if (request.operation == "dynamic") return bind_dynamic(request);
  if (request.operation == "packed") return bind_packed(request);
  if (request.operation == "topk") return bind_topk(request);
  if (request.operation == "selection") return bind_selection(request);
  if (request.operation == "decode") return bind_decode(request);
  if (request.operation == "experts") return bind_experts(request);
  refuse("'", request.operation, "' needs a schedule.");
}

}  // namespace ziggs
