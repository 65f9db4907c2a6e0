// The reference finds a sparse operand's elements as the records do, so this pins their places by hand.
#include <catch2/catch.hpp>

#include "tests/support/masks.hpp"
#include "tests/support/operation.hpp"

using namespace ziggs;

namespace {

/// Blocks of 2: the first row has the second block, and the second row has both.
std::vector<float> run_small(Operation operation) {
  const Mask mask =
      mask_from({.queries = 4, .keys = 4}, [](int64_t, int64_t row, int64_t key) { return row > 1 || key > 1; });
  OperationCase test(operation, mask, 2,
                     {.heads = 1, .kv_heads = 1, .head_dim = 1, .value_dim = 1, .dtype = DataType::fp32});
  const auto powers = [](int64_t, int64_t, int64_t token) { return std::pow(10.0F, static_cast<float>(token)); };
  test.q.fill([](int64_t, int64_t, int64_t token) { return static_cast<float>(token + 1); });
  test.k.fill(powers);
  test.v.fill(powers);
  test.sparse.fill([next = 0](auto...) mutable { return static_cast<float>(next++ % 9 + 1); });
  test.bias.fill([](auto...) { return 0.5F; });
  const Target target = find_target("h100");
  test.run(run_on_cpu, target, compile_program(test.workload().mask, test.goal(target), {}).program);
  return test.out.values();
}

}  // namespace

TEST_CASE("blocks lie in row, column order, each one row by row") {
  CHECK(run_small(Operation::sddmm) == std::vector<float>{100, 1000, 200, 2000, 3, 30, 4, 40, 300, 3000, 400, 4000});
  // The matrix is [[0, 0, 1, 2], [0, 0, 3, 4], [5, 6, 9, 1], [7, 8, 2, 3]].
  CHECK(run_small(Operation::spmm) == std::vector<float>{2100, 4300, 1965, 3287});
  CHECK(run_small(Operation::spmm_transposed) == std::vector<float>{7500, 8600, 2931, 3142});
  CHECK(run_small(Operation::linear) == std::vector<float>{2100.5, 4300.5, 1965.5, 3287.5});
}
