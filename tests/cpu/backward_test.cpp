#include <catch2/catch.hpp>

#include "tests/support/operation.hpp"

using namespace ziggs;

TEST_CASE("attention's options and gradients match float64 on random masks and recipes") {
  for (uint64_t seed = 0; seed < 25; ++seed) {
    check_random_gradients(run_on_cpu, find_target(seed % 3 == 0 ? "a10" : "h100"), Dice(seed));
  }
}
