// These need NVRTC, but no GPU.
#include <catch2/catch.hpp>

#include "ops/decode.hpp"
#include "ops/selection.hpp"
#include "ops/topk.hpp"

using namespace ziggs;

namespace {

void check_compiles(const KernelVariant& variant) {
  const Cubin cubin = compile_kernels(variant);
  INFO(cubin.log);
  CHECK_THAT(cubin.log, !Catch::Matches(R"([^]*[1-9]\d* bytes stack frame[^]*)"));
  CHECK_FALSE(cubin.degraded());
}

}  // namespace

TEST_CASE("top-k compiles with no spill") {
  const auto [dtype, gpu] = GENERATE(
      table<ScoreType, const char*>({{ScoreType::fp32, "h100"}, {ScoreType::bf16, "h100"}, {ScoreType::int8, "a100"}}));
  check_compiles(topk_variant(dtype, find_target(gpu), find_target(gpu).arch));
}

TEST_CASE("selection compiles with no spill") {
  const auto [dtype, gpu] =
      GENERATE(table<DataType, const char*>({{DataType::bf16, "h100"}, {DataType::fp32, "a100"}}));
  check_compiles(selection_variant(dtype, find_target(gpu), find_target(gpu).arch));
}

TEST_CASE("decode compiles with no spill") {
  const auto [problem, gpu] = GENERATE(table<DecodeProblem, const char*>({
      {{DataType::bf16, false, 128}, "h100"},
      {{DataType::bf16, true, 128}, "h100"},
      {{DataType::fp16, false, 64}, "a100"},
      {{DataType::fp16, true, 192, 128}, "a100"},
      {{DataType::bf16, false, 256}, "h100"},
  }));
  check_compiles(decode_variant(problem, find_target(gpu), find_target(gpu).arch));
}
