#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "schedule/cost.hpp"
#include "target/target.hpp"
#include "ziggs/mask.hpp"
#include "ziggs/program.hpp"

namespace ziggs {

/// One task, for one batch item, one pool of query heads and one slice of the value dim.
struct Assignment {
  uint32_t sheet = 0;
  uint32_t task = 0;
  uint32_t item = 0;
  uint32_t first_head = 0;
  uint32_t slice = 0;
};

struct BlockLoad {
  std::vector<Assignment> assignments;  ///< In the order that they run.
  std::vector<double> task_us;          ///< Of each of them.
  double modelled_us = 0;
};

/// Spreads the program's tasks over at most one persistent thread block for each multiprocessor. No block is empty.
/// `problem` may have another batch, and other heads, than the program was compiled for.
std::vector<BlockLoad> balance(const Program& program, const MaskShape& shape, const Problem& problem,
                               const Target& target);

/// Multiprocessors get unequal shares of a saturated memory, so even lists then end at different times. Where one queue
/// should be faster, this gives all the tasks for it, head by head. Otherwise it gives none.
std::vector<Assignment> queue_tasks(std::span<const BlockLoad> blocks, const Goal& goal, const LaunchWork& work);

/// What balancing needs to know of a sheet.
struct SheetWork {
  std::vector<int64_t> task_cycles;
  int64_t partial_tokens = 0;  ///< The queries in segments of split rows.
};

/// The modelled time of a launch that `balance` spreads. Many tasks are averaged, so this is quick for any batch.
double modelled_us(std::span<const SheetWork> sheets, std::span<const uint32_t> sheet_of_pool, int pooled_heads,
                   const LaunchWork& work, const Goal& goal);

}  // namespace ziggs
