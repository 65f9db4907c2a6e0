// These need NVRTC, but no GPU.
#include <catch2/catch.hpp>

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
  const auto [dtype, gpu] = GENERATE(table<ScoreType, const char*>(
      {{ScoreType::fp32, "h100"}, {ScoreType::bf16, "h100"}, {ScoreType::bf16, "a100"}, {ScoreType::int8, "a100"}}));
  check_compiles(topk_variant(dtype, find_target(gpu)));
}
