#include "cpu/softmax.hpp"

#include <catch2/catch.hpp>

#include "tests/support/masks.hpp"
#include "tests/support/softmax.hpp"
#include "tests/support/tensor.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

void run_softmax(const Schedule& schedule, const Problem& problem, const SoftmaxArguments& arguments) {
  run_softmax_on_cpu(build_softmax_records(schedule, problem), arguments);
}

Schedule causal_blocks() {
  return {mask_from({.queries = 128, .keys = 128}, [](int64_t, int64_t query, int64_t key) { return key <= query; }),
          16};
}

}  // namespace

TEST_CASE("the softmax's records are right on the hard cases") { check_hard_softmax_cases(run_softmax); }

TEST_CASE("the softmax's records match float64 on random masks") {
  for (uint64_t seed = 0; seed < 66; ++seed) check_random_softmax_case(run_softmax, seed);
}

TEST_CASE("the softmax stores a causal diagonal's mask once") {
  const SoftmaxRecords records = build_softmax_records(causal_blocks(), {});
  CHECK(records.masks.size() == records.operand.kernel_shape().mask_byte(2, 0, 0));
}

TEST_CASE("arguments that do not fit the softmax are refused by name") {
  const Problem problem{.batch = 2, .heads = 1, .dtype = DataType::fp32};
  const HostTensor scores(problem.dtype, {2, 36, 16, 16});
  const HostTensor out(problem.dtype, scores.view.shape);
  const auto refuses = [&](const char* message, const std::function<void(SoftmaxArguments&)>& change) {
    SoftmaxArguments arguments{scores.view, out.view};
    change(arguments);
    CHECK_THROWS_WITH(run_softmax(causal_blocks(), problem, arguments), Contains(message));
  };
  refuses("scores has the shape [2, 35, 16, 16]", [](auto& given) { given.scores.shape[1] = 35; });
  refuses("out is bf16, but the plan is for fp32", [](auto& given) { given.out.dtype = DataType::bf16; });
  refuses("scores is null", [](auto& given) { given.scores.data = nullptr; });
  refuses("out is not aligned to 16 bytes",
          [](auto& given) { given.out.data = static_cast<float*>(given.out.data) + 1; });
  refuses("must be contiguous", [](auto& given) { std::swap(given.scores.strides[2], given.scores.strides[3]); });
  refuses("must be a multiple of 4", [](auto& given) { ++given.scores.strides[0]; });
  refuses("batch items overlap", [](auto& given) { given.out.strides[0] = 256; });
  refuses("the same memory", [](auto& given) {
    given.scores = given.out;
    given.scores.strides[0] = 0;
  });
  refuses("must be finite", [](auto& given) { given.scale = INFINITY; });
}
