#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "ziggs/mask.hpp"
#include "ziggs/problem.hpp"
#include "ziggs/program.hpp"

namespace ziggs {

/// A mask and the programs that were compiled or tuned for it: the contents of a `.zsched` file.
struct Schedule {
  Mask mask;
  int64_t cell_tokens = 1;  ///< The side of one cell of the user's mask, and of a sparse operand's block.
  std::vector<Program> programs;
};

struct CompileOptions {
  Operation operation = Operation::attention;  ///< `backward_queries` brings `backward_keys` with it.
  std::string gpu = "h100";
  int smem_bytes = 0;  ///< The shared-memory budget, or 0 for all that the GPU has.
  OrderKind order = OrderKind::learned;
  uint64_t seed = 0;
  int64_t cell_tokens = 1;  ///< For the schedule.
};

/// Needs no GPU. Orders are looked up in the table that ships with the library.
[[nodiscard]] Schedule compile(const Mask& mask, const Problem& problem, const CompileOptions& options = {});

/// Checks the file, and throws InputError with the cause if it is damaged.
[[nodiscard]] Schedule load_schedule(const std::filesystem::path& path);

/// Replaces the file atomically.
void save_schedule(const Schedule& schedule, const std::filesystem::path& path);

}  // namespace ziggs
