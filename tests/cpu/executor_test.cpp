#include <catch2/catch.hpp>

#include "tests/support/masks.hpp"
#include "tests/support/operation.hpp"

using namespace ziggs;
using Catch::Contains;

TEST_CASE("the executor is right on attention's hard cases") { check_attention_cases(run_on_cpu, find_target("h100")); }
TEST_CASE("the executor is right on the sparse products' hard cases") {
  for_each_sparse_operation(
      [](Operation operation) { check_sparse_cases(run_on_cpu, find_target("h100"), operation); });
}

TEST_CASE("the executor matches float64 on random masks and recipes") {
  for (uint64_t seed = 0; seed < 240; ++seed) {
    const auto operation = static_cast<Operation>(seed < 100 ? 0 : 1 + seed % 4);
    check_random_case(run_on_cpu, find_target(seed % 5 == 0 ? "a10" : "h100"), operation, Dice(seed));
  }
}

TEST_CASE("tensors that do not fit the plan are refused by name") {
  const Target target = find_target("h100");
  const Problem problem{.heads = 2, .kv_heads = 2};
  OperationCase attention(mask_from({.queries = 40, .keys = 50}, [](auto...) { return true; }), problem);
  const Program program =
      compile_program(attention.workload().mask, {Operation::attention, problem, target}, {}).program;
  const auto run = [&] { attention.run(run_on_cpu, target, program); };
  SECTION("a shorter length is never taken as a crop") {
    attention.k.view.shape[2] = 48;
    CHECK_THROWS_WITH(run(), Contains("k has the shape [1, 2, 48, 64]") && Contains("[1, 2, 50, 64]"));
  }
  SECTION("dtype") {
    attention.v.view.dtype = DataType::fp16;
    CHECK_THROWS_WITH(run(), Contains("v is fp16") && Contains("bf16"));
  }
  SECTION("an output that overlaps itself") {
    attention.out.view.strides[1] = 0;
    CHECK_THROWS_WITH(run(), Contains("overlap"));
  }
  SECTION("scale") {
    attention.scale = NAN;
    CHECK_THROWS_WITH(run(), Contains("scale"));
  }
}
