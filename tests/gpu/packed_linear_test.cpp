// These need NVRTC, but no GPU.
#include "ops/packed_linear.hpp"

#include <catch2/catch.hpp>

#include "support/parallel.hpp"

using namespace ziggs;
using Catch::Contains;

TEST_CASE("the packed weights' kernels compile with no spill and no serialised wgmma") {
  // fp16 differs from bf16 only in the names of instructions.
  const auto [gpu, type] = GENERATE(table<std::string, WeightType>({{"h100", WeightType::bf16},
                                                                    {"h100", WeightType::int8},
                                                                    {"h100", WeightType::fp8},
                                                                    {"a100", WeightType::fp16},
                                                                    {"a100", WeightType::int8},
                                                                    {"l40s", WeightType::fp8}}));
  const Target target = find_target(gpu);
  const DataType dtype = type == WeightType::fp16 ? DataType::fp16 : DataType::bf16;
  const PackedLinearProblem problem{{64, 64, 8, type}, dtype, dtype};
  std::vector variants{lift_variant(problem.layout, dtype, target, target.arch)};
  for (const packed::TileShape& tile : tile_shapes(target)) {
    variants.push_back(product_variant(problem, tile, target, target.arch));
  }
  std::vector<Cubin> cubins(variants.size());
  parallel_for(variants.size(), [&](size_t index) { cubins[index] = compile_kernels(variants[index]); });
  for (size_t index = 0; index < variants.size(); ++index) {
    INFO(variants[index].constants << cubins[index].log);
    CHECK_THAT(cubins[index].log, Contains("bytes spill stores"));
    CHECK_FALSE(cubins[index].degraded());
  }
}

TEST_CASE("fp8 weights are refused before sm_89") {
  CHECK_THROWS_WITH(lift_variant({64, 64, 8, WeightType::fp8}, DataType::bf16, find_target("a100"), 80),
                    "the weights are fp8, which needs sm_89 or later, but the a100 is sm_80. Pack them as int8.");
}

TEST_CASE("arguments that do not fit a packed plan are refused by name") {
  const PackedLinearProblem problem{{8, 16, 8, WeightType::int8}, DataType::fp32, DataType::bf16};
  float memory = 0;
  PackedLinearArguments arguments{.x = Tensor::contiguous(&memory, problem.x, {1, 1, 5, 16}),
                                  .out = Tensor::contiguous(&memory, problem.out, {1, 1, 5, 8})};
  CHECK_NOTHROW(check_arguments(arguments, problem));
  std::string message;
  SECTION("dtype") {
    arguments.x.dtype = DataType::fp16;
    message = "x is fp16, but the plan is for fp32";
  }
  SECTION("overlap") {
    arguments.out.strides[2] = 0;
    message = "out has a stride of 0";
  }
  SECTION("tokens") {
    arguments.x.shape[2] = arguments.out.shape[2] = int64_t{1} << 31;
    message = "x has 2147483648 tokens";
  }
  CHECK_THROWS_WITH(check_arguments(arguments, problem), Contains(message));
}
