#pragma once

#include <catch2/catch.hpp>
#include <cstdlib>
#include <functional>
#include <string>

namespace ziggs {

/// Opens a section for each of `count` seeds from 0, or for those that ZIGGS_FIRST_SEED and ZIGGS_SEEDS give.
inline void for_each_seed(uint64_t count, const std::function<void(uint64_t)>& check) {
  const auto setting = [](const char* variable, uint64_t otherwise) -> uint64_t {
    const char* value = std::getenv(variable);
    return value == nullptr ? otherwise : std::stoull(value);
  };
  const uint64_t first = setting("ZIGGS_FIRST_SEED", 0);
  for (uint64_t seed = first; seed < first + setting("ZIGGS_SEEDS", count); ++seed) {
    DYNAMIC_SECTION("seed " << seed) { check(seed); }
  }
}

}  // namespace ziggs
