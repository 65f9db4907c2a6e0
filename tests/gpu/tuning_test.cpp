#include "ops/tuning.hpp"

#include <catch2/catch.hpp>

#include "ops/dynamic_pass.hpp"
#include "tests/support/scratch_directory.hpp"

using namespace ziggs;

TEST_CASE("a dynamic mask's tuned kernel serves any batch, but only its own pass, block and GPU") {
  const ScratchDirectory directory;
  const std::filesystem::path path = directory / "a.ztiles";
  const auto goal = [](Operation pass, int batch, const char* gpu) {
    return make_goal(pass, {.batch = batch}, {.queries = 1, .keys = 1}, find_target(gpu));
  };
  const Goal tuned = goal(Operation::attention, 1, "h100");
  const std::vector<KernelConfig> kernels = dynamic_kernels(tuned, 64);
  REQUIRE(kernels.size() > 1);
  store_choice(path, kernel_to_store(tuned, 64, kernels.back()));
  CHECK(tuned_kernel(path, goal(Operation::attention, 9, "h100"), 64) == kernels.back());
  const auto is_default = [&](const Goal& of, int block) {
    return tuned_kernel(path, of, block) == dynamic_kernels(of, block).front();
  };
  CHECK(is_default(tuned, 128));
  CHECK(is_default(goal(Operation::backward_queries, 1, "h100"), 64));
  CHECK(is_default(goal(Operation::attention, 1, "h200"), 64));

  const Goal grouped = make_goal(Operation::attention, {.kv_heads = 4}, {.queries = 1, .keys = 1}, find_target("h100"));
  store_choice(path, kernel_to_store(grouped, 32, dynamic_kernels(grouped, 32, true)[1]));
  CHECK(tuned_kernel(path, grouped, 32, true).rows == 64);
  CHECK(is_default(grouped, 32));

  store_choice(path, kernel_to_store(tuned, 64, {.consumers = 99}));
  CHECK(is_default(tuned, 64));
}
