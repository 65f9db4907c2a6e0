// A C interface to ExpertsPlan, for experts.py.
#include "ziggs/experts.hpp"

#include "tools/bench/error.hpp"

namespace {

struct BoundExperts {
  ziggs::ExpertsPlan plan;
  ziggs::ExpertsArguments arguments;
  ziggs::Tensor projections;
  ziggs::ExpertsGradients gradients;
};

}  // namespace

extern "C" {

/// Plans a bf16 SwiGLU layer on contiguous tensors. `sizes` is experts, top k, model dim, hidden dim and tokens. `data`
/// is x, int64 indices, fp32 routing weights, each expert's gate and up weights in one tensor, the down weights, out
/// and the projections. `gradients` go with out, x and the three weights. The workspace serves both passes.
const char* ziggs_plan_experts(const int* sizes, void* const* data, void* const* gradients, void** plan,
                               size_t* workspace_bytes) {
  return error_of([&] {
    using ziggs::Tensor;
    const ziggs::ExpertsProblem problem{sizes[0], sizes[1], sizes[2], sizes[3]};
    const int tokens = sizes[4];
    const auto rows = [&](void* of) {
      return Tensor::contiguous(of, problem.dtype, {1, 1, tokens, problem.model_dim});
    };
    const auto weights = [&](void* of) {
      return Tensor::contiguous(of, ziggs::DataType::fp32, {1, 1, tokens, problem.top_k});
    };
    const auto half = [&](void* of, int64_t index) {
      Tensor part =
          Tensor::contiguous(of, problem.dtype, {1, problem.experts, 2 * problem.hidden_dim, problem.model_dim});
      part.shape[2] = problem.hidden_dim;
      part.data = static_cast<uint16_t*>(of) + part.offset(0, 0, index * problem.hidden_dim);
      return part;
    };
    const auto down = [&](void* of) {
      return Tensor::contiguous(of, problem.dtype, {1, problem.experts, problem.model_dim, problem.hidden_dim});
    };
    const BoundExperts bound{
        ziggs::ExpertsPlan(problem),
        {rows(data[0]), static_cast<const int64_t*>(data[1]), weights(data[2]), half(data[3], 0), half(data[3], 1),
         down(data[4]), rows(data[5])},
        Tensor::contiguous(data[6], problem.dtype, {1, 2, tokens * problem.top_k, problem.hidden_dim}),
        {rows(gradients[0]), rows(gradients[1]), weights(gradients[2]), half(gradients[3], 0), half(gradients[3], 1),
         down(gradients[4])}};
    *workspace_bytes = bound.plan.backward_workspace_bytes(tokens);
    *plan = new BoundExperts(bound);
  });
}

const char* ziggs_run_experts(const void* plan, void* workspace, size_t workspace_bytes, ziggs::Stream stream) {
  const auto& bound = *static_cast<const BoundExperts*>(plan);
  return error_of([&] { bound.plan.run(bound.arguments, {workspace, workspace_bytes}, stream); });
}

const char* ziggs_train_experts(const void* plan, void* workspace, size_t workspace_bytes, ziggs::Stream stream) {
  const auto& bound = *static_cast<const BoundExperts*>(plan);
  ziggs::ExpertsArguments arguments = bound.arguments;
  arguments.projections = bound.projections;
  return error_of([&] {
    bound.plan.run(arguments, {workspace, workspace_bytes}, stream);
    bound.plan.run_backward(arguments, bound.gradients, {workspace, workspace_bytes}, stream);
  });
}
}
