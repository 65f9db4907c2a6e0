// The kernels of one experts plan, which docs/experts.md lists in the order that they run. The configuration says
// whether the activation is `gated`.
#include "kernels/gemm/product.cuh"

#if ZIGGS_HOPPER
#define ZIGGS_PRODUCT __launch_bounds__(product_threads, 1) __cluster_dims__(tiling.cluster_blocks, 1, 1)
#else
#define ZIGGS_PRODUCT __launch_bounds__(product_threads, 1)
#endif

namespace ziggs::gemm {

/// Both activations are `up * factor(gate)`, where GELU's gate is its up.
__forceinline__ float sigmoid(float at) { return ptx::reciprocal(1 + ptx::exp2(-ptx::log2_e * at)); }
__forceinline__ float factor(float at) {
  return gated ? at * sigmoid(at) : 0.5F + 0.5F * erff(0.7071067811865476F * at);
}
__forceinline__ float slope(float at) {
  if constexpr (gated) return sigmoid(at) * (1 + at * (1 - sigmoid(at)));
  return 0.3989422804014327F * ptx::exp2(-0.7213475204444817F * at * at);  // The normal density.
}

/// The up projection comes after any gate, in a thread's sums and among the parts of a tensor.
constexpr u32 up_part = gated ? 1 : 0;

extern "C" __global__ void ZIGGS_PRODUCT up_product(const __grid_constant__ Product product) {
  run_product<gated ? Form::paired : Form::forward>(product, [&](auto store) {
    // The activation comes last, when it can reuse the registers of the sums that it is done with.
    if (product.projections.data != nullptr) {
#pragma unroll
      for (u32 part = 0; part <= up_part; ++part) {
        store(product.projections, part, [&](const float* sum) { return sum[part * half_sums]; });
      }
    }
    store(product.out, 0, [](const float* sum) { return factor(*sum) * sum[up_part * half_sums]; });
  });
}

template <Form form>
__forceinline__ void run_plain_product(const Product& product) {
  run_product<form>(product, [&](auto store) { store(product.out, 0, [](const float* sum) { return *sum; }); });
}

extern "C" __global__ void ZIGGS_PRODUCT down_product(const __grid_constant__ Product product) {
  run_plain_product<Form::forward>(product);
}

extern "C" __global__ void ZIGGS_PRODUCT row_gradients(const __grid_constant__ Product product) {
  run_plain_product<Form::to_rows>(product);
}

extern "C" __global__ void ZIGGS_PRODUCT weight_gradients(const __grid_constant__ Product product) {
  run_plain_product<Form::to_weights>(product);
}

/// A warp for each assignment. A routing weight's gradient is the output's gradient times the expert's output, which
/// equals the same product before the down projection, so the expert's output is not needed.
extern "C" __global__ void activation_gradients(const Routing routing, const Slopes slopes) {
  ptx::follow_prior_launch();
  const u32 assignment = assignment_of_warp();
  if (assignment >= routing.assignments) return;
  const u32 token = assignment / routing.top_k;
  const u32 choice = assignment % routing.top_k;
  const u32 row = routing.positions[assignment];
  const float weight = weight_of(slopes.weights, token, choice);
  float to_weight = 0;
  for (u32 offset = ptx::lane() * 16; row != nowhere && offset < slopes.hidden.dim * 2; offset += 32 * 16) {
    Eight gates = Eight::load(slopes.projections.at(0, 0, row) + offset);
    Eight ups = Eight::load(slopes.projections.at(0, up_part, row) + offset);
    Eight to_hidden = Eight::load(slopes.hidden.at(0, 0, row) + offset);
    Eight hidden, to_gates, to_ups;
#pragma unroll
    for (int at = 0; at < 8; ++at) {
      hidden[at] = factor(gates[at]) * ups[at];
      to_weight += to_hidden[at] * hidden[at];
      hidden[at] *= weight;
      to_gates[at] = weight * to_hidden[at] * ups[at] * slope(gates[at]);
      to_ups[at] = weight * to_hidden[at] * factor(gates[at]) + (gated ? 0 : to_gates[at]);
    }
    hidden.store(slopes.hidden.at(0, 0, row) + offset);
    if constexpr (gated) to_gates.store(slopes.to_projections.at(0, 0, row) + offset);
    to_ups.store(slopes.to_projections.at(0, up_part, row) + offset);
  }
  to_weight = ptx::warp_sum(to_weight);
  if (ptx::lane() == 0) set_weight(slopes.to_weights, token, choice, to_weight);
}

}  // namespace ziggs::gemm
