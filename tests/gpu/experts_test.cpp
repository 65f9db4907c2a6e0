// These need NVRTC, but no GPU.
#include "ops/experts.hpp"

#include <catch2/catch.hpp>

using namespace ziggs;
using Catch::Contains;

TEST_CASE("every experts kernel compiles with no spill and no serialised wgmma") {
  const Target target = find_target(GENERATE("h100", "a100"));
  const auto [dtype, activation] =
      GENERATE(table<DataType, Activation>({{DataType::bf16, Activation::swiglu}, {DataType::fp16, Activation::gelu}}));
  const ExpertsProblem problem{8, 2, 64, 64, dtype, activation};
  const Cubin cubin = compile_kernels(experts_variant(problem, target, target.arch));
  INFO(cubin.log);
  CHECK_THAT(cubin.log, Contains("up_product") && Contains("weight_gradients") && Contains("bytes spill stores"));
  CHECK_FALSE(cubin.degraded());
}

TEST_CASE("the experts' slots fit every card") {
  for (const Target& target : known_targets()) {
    CHECK(gemm::tiling_for(target.is_hopper()).smem_bytes() <= target.smem_bytes);
  }
}

TEST_CASE("an experts problem past the limits is refused") {
  const auto plan = [](const ExpertsProblem& problem) { experts_variant(problem, find_target("h100"), 90); };
  CHECK_THROWS_WITH(plan({1025, 2, 64, 64}), "the number of experts is 1025, but it must be from 1 to 1024.");
  CHECK_THROWS_WITH(plan({8, 0, 64, 64}), Contains("top k is 0"));
  CHECK_THROWS_WITH(plan({8, 2, 60, 64}), Contains("the model dim is 60, but it must be a multiple of 8"));
  CHECK_THROWS_WITH(plan({8, 2, 64, 0}), Contains("the hidden dim is 0"));
  CHECK_THROWS_AS(plan({8, 2, 64, 64, DataType::fp32}), InputError);
}

TEST_CASE("arguments that do not fit an experts plan are refused by name") {
  ExpertsProblem problem{4, 2, 16, 24};
  alignas(16) std::array<int32_t, 4> memory{};
  const auto tensor = [&](int64_t experts, int64_t rows, int64_t columns) {
    return Tensor::contiguous(memory.data(), problem.dtype, {1, experts, rows, columns});
  };
  ExpertsArguments arguments{tensor(1, 5, 16),  memory.data(),     tensor(1, 5, 2), tensor(4, 24, 16),
                             tensor(4, 24, 16), tensor(4, 16, 24), tensor(1, 5, 16)};
  ExpertsGradients gradients{tensor(1, 5, 16),  tensor(1, 5, 16),  tensor(1, 5, 2),
                             tensor(4, 24, 16), tensor(4, 24, 16), tensor(4, 16, 24)};
  const auto check = [&] {
    check_arguments(arguments, problem);
    check_arguments(arguments, gradients, problem);
  };
  check();

  std::string message;
  SECTION("transposed weights") {
    arguments.down = arguments.up;
    message = "down has the shape [1, 4, 24, 16]";
  }
  SECTION("weights that are stored by columns") {
    arguments.up.strides = {384, 384, 1, 24};
    message = "up has the strides [384, 384, 1, 24]";
  }
  SECTION("output rows that overlap") {
    arguments.out.strides[2] = 8;
    message = "out has the strides";
  }
  SECTION("another dtype") {
    arguments.routing_weights.dtype = DataType::fp16;
    message = "routing_weights is fp16, but the plan is for bf16.";
  }
  SECTION("an odd address") {
    arguments.x.data = &memory[1];
    message = "must be aligned to 16 bytes";
  }
  SECTION("no indices") {
    arguments.indices = {};
    message = "indices is null.";
  }
  SECTION("a gate that would be ignored") {
    problem.activation = Activation::gelu;
    message = "gate is given";
  }
  SECTION("projections with no room for the gate") {
    arguments.projections = tensor(1, 10, 24);
    message = "projections has the shape [1, 1, 10, 24], but the plan needs [1, 2, 10, 24].";
  }
  SECTION("a gradient that is one row, repeated") {
    gradients.out.strides[2] = 0;
    message = "the gradient of out has the strides";
  }
  SECTION("too many tokens") {
    arguments.x.shape[2] = int64_t{1} << 40;
    message = "the number of tokens is 1099511627776, but it must be from 0 to 536870912.";
  }
  CHECK_THROWS_WITH(check(), Contains(message));
}
