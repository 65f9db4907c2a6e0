#pragma once

#include <cstdint>
#include <vector>

#include "schedule/table.hpp"
#include "target/target.hpp"
#include "ziggs/mask.hpp"
#include "ziggs/program.hpp"

namespace ziggs {

/// What a program is compiled for.
struct Goal {
  Operation operation = Operation::attention;
  Problem problem;
  Target target;
  int64_t block = piece_tokens;  ///< Of the sparse operand, if there is one.
};

struct Weights;

struct Ordering {
  OrderKind kind = OrderKind::greedy;
  uint64_t seed = 0;
  const OrderTable* table = nullptr;  ///< Looked up along with the shipped table.
  /// Learning starts from these instead of the shipped weights, and the shipped table is not used.
  const Weights* trial_weights = nullptr;
};

struct Compiled {
  Program program;    ///< With its modelled time.
  OrderTable orders;  ///< Every order that the program uses, hits included, and its lineup if it has one.
  int64_t table_hits = 0;
  int64_t table_misses = 0;
};

struct RankedRecipe {
  Recipe recipe;
  double modelled_us = 0;
};

/// The recipes that are worth trying, fastest first by the cost model on a sample of the mask. A wide search is the
/// tuner's: more groupings, splits and slot counts.
std::vector<RankedRecipe> rank_recipes(const Mask& mask, const Goal& goal, OrderKind order, bool wide);

/// Tries many more splits and group sizes on the best of a narrow search, and ranks them along with it.
std::vector<RankedRecipe> refine_recipes(const Mask& mask, const Goal& goal, std::vector<RankedRecipe> ranked);

/// The first stage of a learned compile: refines a narrow ranking, and regroups the rows of its best recipes.
Lineup learn_lineup(const Mask& mask, const Goal& goal, const std::vector<RankedRecipe>& ranked,
                    const Ordering& ordering);

/// The second stage. The lineup's recipe must be legal.
Compiled compile_lineup(const Mask& mask, const Goal& goal, const Lineup& lineup, const Ordering& ordering);

/// Splits, groups and orders the mask as the recipe says.
Compiled compile_recipe(const Mask& mask, const Goal& goal, const Recipe& recipe, const Ordering& ordering);

/// The ordering to take for the one that is asked for, unless a card has timed another.
Ordering untimed_ordering(const Goal& goal, const Ordering& asked);

/// Compiles the recipe that the cost model likes best.
Compiled compile_program(const Mask& mask, const Goal& goal, const Ordering& ordering);

/// Bytes that enter shared memory, over the whole batch and all heads. Each figure includes the queries.
struct Traffic {
  int64_t loaded_bytes = 0;
  int64_t unshared_bytes = 0;    ///< If each live block of the mask's natural block size were loaded on its own.
  int64_t compulsory_bytes = 0;  ///< Each operand once.
};

Traffic count_traffic(const Mask& mask, const Program& program);

}  // namespace ziggs
