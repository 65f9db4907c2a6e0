// These need NVRTC, but no GPU.
#include "ops/softmax.hpp"

#include <catch2/catch.hpp>

using namespace ziggs;
using Catch::Contains;

TEST_CASE("the softmax and its backward pass compile with no spill for each width of vector") {
  const auto [block, dtype, arch] = GENERATE(table<int, DataType, int>({
      {1, DataType::bf16, 90},
      {1, DataType::fp32, 90},
      {3, DataType::fp16, 80},
      {6, DataType::bf16, 90},
      {6, DataType::fp32, 80},
      {16, DataType::bf16, 90},
      {24, DataType::fp16, 80},
      {100, DataType::fp16, 90},
      {100, DataType::fp32, 90},
      {1024, DataType::bf16, 90},
  }));
  const Cubin cubin = compile_kernels(softmax_variant(block, dtype, arch));
  INFO("block " << block << "\n" << cubin.log);
  CHECK_THAT(cubin.log, Contains("softmax_backward") && !Catch::Matches(R"([^]*[1-9]\d* bytes stack frame[^]*)"));
  CHECK_FALSE(cubin.degraded());
}
