#include "ziggs/experts.hpp"

#include "python/kept_plans.hpp"

namespace ziggs {
namespace {

/// With `gradients`, which go with x, the routing weights, up, down and any gate, it is the backward pass, and `out` is
/// the output's gradient.
void experts(View x, View indices, View routing_weights, View up, View down, MaybeView gate, MaybeView projections,
             View out, const std::optional<std::vector<ffi::Tensor>>& gradients) {
  const Call call("x", x);
  ExpertsArguments arguments{.x = call.tensor("x", x, 2),
                             .routing_weights = call.tensor("routing_weights", routing_weights, 2),
                             .gate = gate ? call.tensor("gate", *gate, 3) : Tensor(),
                             .up = call.tensor("up", up, 3),
                             .down = call.tensor("down", down, 3),
                             .out = call.tensor("out", out, 2),
                             .projections = projections ? call.tensor("projections", *projections, 3) : Tensor()};
  const std::vector choices{x.size(0), routing_weights.size(1)};
  if (indices.dtype() == dtype_of<int32_t>) {
    arguments.indices = call.array<int32_t>("indices", indices, choices);
  } else {
    arguments.indices = call.array<int64_t>("indices", indices, choices);
  }
  const auto& plan = kept_plan<ExpertsPlan>(
      ExpertsProblem{narrow(up.size(0)), narrow(choices[1]), narrow(x.size(1)), narrow(up.size(1)), arguments.x.dtype,
                     gate ? Activation::swiglu : Activation::gelu},
      call.device());
  const Scratch scratch =
      call.allocate(gradients ? plan.backward_workspace_bytes(x.size(0)) : plan.workspace_bytes(x.size(0)));
  if (!gradients) return plan.run(arguments, scratch.workspace, call.stream());
  const auto of = [&](size_t index, int axes) { return call.tensor("a gradient", gradients->at(index), axes); };
  plan.run_backward(arguments, {arguments.out, of(0, 2), of(1, 2), gate ? of(4, 3) : Tensor(), of(2, 3), of(3, 3)},
                    scratch.workspace, call.stream());
}

}  // namespace

ZIGGS_EXPORT(experts, experts)

}  // namespace ziggs
