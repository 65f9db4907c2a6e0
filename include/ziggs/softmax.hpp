#pragma once

#include <memory>

#include "ziggs/plan.hpp"
#include "ziggs/schedule.hpp"
#include "ziggs/tensor.hpp"

namespace ziggs {

/// Both tensors are sparse operands (see blocks.hpp) whose block is the schedule's cell. They are either the same
/// memory with the same strides, or do not overlap.
struct SoftmaxArguments {
  ConstTensor scores;
  Tensor out;
  float scale = 1;  ///< Any finite value.
};

/// All three tensors are sparse operands. `grad_scores` overlaps neither of the others.
struct SoftmaxBackwardArguments {
  ConstTensor out;  ///< As the forward run left it.
  ConstTensor grad_out;
  Tensor grad_scores;
  float scale = 1;
};

/// The softmax of each query's scaled scores, over the keys that it attends. A pair that the mask leaves out, or whose
/// score is minus infinity, gets 0 whatever the scale, and a query with no other pairs gets zeros.
class SoftmaxPlan {
 public:
  /// It needs no program, and takes only the batch, the heads and the dtype from the problem.
  SoftmaxPlan(const Schedule& schedule, const Problem& problem, const PlanOptions& options = {});

  /// Throws InputError if an argument does not fit the plan.
  void run(const SoftmaxArguments& arguments, Stream stream) const;

  /// A pair whose weight is 0 gets a gradient of 0, and its `grad_out` is ignored, even NaN.
  void run_backward(const SoftmaxBackwardArguments& arguments, Stream stream) const;

 private:
  std::shared_ptr<const struct SoftmaxRecords> cpu_;
  std::shared_ptr<const class GpuSoftmax> gpu_;
};

}  // namespace ziggs
