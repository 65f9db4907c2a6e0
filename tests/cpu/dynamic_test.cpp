#include "ziggs/dynamic.hpp"

#include <catch2/catch.hpp>

using namespace ziggs;

TEST_CASE("a plan for a shared dynamic mask refuses one for each query head") {
  const Problem problem{1, 2, 1, 8, 8, DataType::fp32};
  const DynamicAttentionPlan plan({.problem = problem, .block = 16, .shared_mask = true}, cpu_device);
  const std::vector<float> ones(16, 1);
  std::vector<float> out(16);
  const auto input = [&](int heads) { return ConstTensor::contiguous(ones.data(), problem.dtype, {1, heads, 1, 8}); };
  const AttentionArguments arguments{input(2), input(1), input(1),
                                     Tensor::contiguous(out.data(), problem.dtype, {1, 2, 1, 8})};
  const std::array blocks{true, true};
  const auto run = [&](int heads) { plan.run({MaskForm::blocks, blocks.data(), {1, heads, 1, 1}}, arguments, {}, {}); };
  CHECK_THROWS_WITH(run(2), Catch::Contains("shared_mask"));
  run(1);
  CHECK(out == ones);
}
