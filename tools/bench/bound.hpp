#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "ziggs/plan.hpp"

namespace ziggs {

/// A plan with its tensors.
struct BoundPlan {
  size_t workspace_bytes = 0;
  std::function<void(Workspace, Stream)> run;
};

template <class Plan, class... Arguments>
BoundPlan bind_plan(const Plan& plan, const Arguments&... arguments) {
  return {plan.workspace_bytes(arguments...),
          [=](Workspace workspace, Stream stream) { plan.run(arguments..., workspace, stream); }};
}

/// The steps run in turn, and share one workspace.
inline BoundPlan in_sequence(const std::vector<BoundPlan>& steps) {
  return {std::ranges::max(steps, {}, &BoundPlan::workspace_bytes).workspace_bytes,
          [=](Workspace workspace, Stream stream) {
            for (const BoundPlan& step : steps) step.run(workspace, stream);
          }};
}

/// What plan.py hands over.
struct BindRequest {
  std::string_view operation;
  std::span<const int64_t> numbers;
  std::span<const Tensor> tensors;  ///< The inputs and then the outputs. Those of other types have any dtype.
  int device = 0;

  template <class Element>
  [[nodiscard]] Element* array(size_t index) const {
    return static_cast<Element*>(tensors[index].data);
  }
  /// From the first four numbers: batch, heads, key/value heads and dim.
  [[nodiscard]] Problem problem() const {
    const auto size = [&](size_t index) { return static_cast<int>(numbers[index]); };
    return {size(0), size(1), size(2), size(3), size(3), tensors[0].dtype};
  }
};

/// For the operations that take no schedule.
BoundPlan bind_unscheduled(const BindRequest& request);

}  // namespace ziggs
