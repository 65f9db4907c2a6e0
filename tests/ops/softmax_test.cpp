// These need a GPU.
#include "tests/support/softmax.hpp"

#include <catch2/catch.hpp>
#include <cmath>

#include "cpu/elements.hpp"
#include "tests/ops/mirror.hpp"
#include "tests/ops/seeds.hpp"
#include "tests/support/masks.hpp"

using namespace ziggs;

namespace {

/// Against the CPU's backward pass, which works in float64. NaN stands wherever it should have no effect.
void check_backward(const SoftmaxPlan& gpu, const SoftmaxPlan& cpu, const Tensor& weights, float scale) {
  HostTensor upstream(weights.dtype, weights.shape);
  upstream.fill_normal(2, 1);
  std::vector<float> row(weights.shape[3]);
  for_each_row(weights.shape, [&](int64_t item, int64_t index, int64_t token) {
    read_row(weights, item, index, token, row);
    std::vector<float> values = upstream.row(item, index, token);
    for (size_t at = 0; at < row.size(); ++at) values[at] = row[at] == 0 ? NAN : values[at];
    write_row(upstream.view, item, index, token, values);
  });
  const HostTensor expected(weights.dtype, weights.shape);
  cpu.run_backward({weights, upstream.view, expected.view, scale}, nullptr);
  const HostTensor found(weights.dtype, weights.shape, weights.strides);
  const Mirror in(weights);
  const Mirror gradient(upstream.view);
  const Mirror out(found.view);
  gpu.run_backward({in.view(), gradient.view(), out.view(), scale}, nullptr);
  out.copy_back();

  const double step = weights.dtype == DataType::bf16 ? 0x1p-7 : weights.dtype == DataType::fp16 ? 0x1p-10 : 1e-6;
  const double least = weights.dtype == DataType::fp16 ? 0x1p-24 : 1e-37;
  for_each_row(weights.shape, [&](int64_t item, int64_t index, int64_t token) {
    read_row(weights, item, index, token, row);
    const std::vector<float> ours = found.row(item, index, token);
    const std::vector<float> right = expected.row(item, index, token);
    for (size_t at = 0; at < row.size(); ++at) {
      const double allowed = row[at] == 0 ? 0 : step * std::abs(right[at]) + 1e-5 * row[at] * std::abs(scale) + least;
      if (std::isnan(right[at]) ? std::isnan(ours[at])
                                : ours[at] == right[at] || std::abs(ours[at] - right[at]) <= allowed)
        continue;
      FAIL("block " << index << ", row " << token << ": the gradient is " << ours[at] << " for " << right[at]);
    }
  });
}

void run_on_gpu(const Schedule& schedule, const Problem& problem, const SoftmaxArguments& host) {
  const Mirror scores(host.scores);
  const Mirror out(host.out);
  const SoftmaxPlan plan(schedule, problem);
  plan.run({(host.scores.data == host.out.data ? out : scores).view(), out.view(), host.scale}, nullptr);
  out.copy_back();
  check_backward(plan, SoftmaxPlan(schedule, problem, {.device = cpu_device}), host.out, host.scale);
}

}  // namespace

TEST_CASE("the softmax and its gradient are right on the hard cases") { check_hard_softmax_cases(run_on_gpu); }

TEST_CASE("the softmax and its gradient match float64 on random masks", "[random][softmax]") {
  for_each_seed(132, [](uint64_t seed) { check_random_softmax_case(run_on_gpu, seed); });
}

TEST_CASE("the softmax gives the same bits every time") {
  const Schedule schedule{mask_from({.queries = 64, .keys = 16384}, [](auto...) { return true; }), 16};
  const Problem problem{.heads = 1, .dtype = DataType::fp32};
  HostTensor scores(problem.dtype, {1, 4096, 16, 16});
  scores.fill_normal(1, 1);
  const auto weights = [&] {
    const HostTensor out(problem.dtype, scores.view.shape);
    run_on_gpu(schedule, problem, {scores.view, out.view});
    return out.values();
  };
  CHECK((weights() == weights()));
}
