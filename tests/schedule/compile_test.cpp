#include "schedule/compile.hpp"

#include <catch2/catch.hpp>
#include <random>
#include <ranges>
#include <set>
#include <utility>

#include "schedule/balance.hpp"
#include "schedule/check.hpp"
#include "schedule/columns.hpp"
#include "schedule/pools.hpp"
#include "schedule/regroup.hpp"
#include "schedule/workload.hpp"
#include "support/parallel.hpp"
#include "target/configs.hpp"
#include "tests/support/masks.hpp"
#include "ziggs/error.hpp"
#include "ziggs/schedule.hpp"

namespace ziggs {
namespace {

Goal random_goal(const MaskShape& shape, std::mt19937_64& random) {
  Problem problem;
  problem.batch = static_cast<int>(shape.batch == 1 ? 1 + random() % 3 : shape.batch);
  problem.heads = static_cast<int>(shape.heads == 1 ? 1 + random() % 4 : shape.heads);
  problem.kv_heads = random() % 2 == 0 ? 1 : problem.heads;
  problem.head_dim = problem.value_dim = std::array{32, 64, 72, 128, 256}[random() % 5];
  return {.problem = problem, .target = find_target(random() % 4 == 0 ? "a100" : "h100")};
}

Recipe random_recipe(const Goal& goal, std::mt19937_64& random) {
  const auto configs = default_configs(Operation::attention, goal.problem, goal.target);
  Recipe recipe{.kernel = configs[random() % configs.size()],
                .unit = 16 << (random() % 2 == 0 ? 0 : random() % 4),
                .pooled_heads = random() % 2 == 0 ? 1 : goal.problem.head_group(),
                .group_jobs = static_cast<int>(1 + random() % max_task_jobs),
                .split_columns = static_cast<int>(1 + random() % 24),
                .by_similarity = random() % 3 != 0};
  recipe.kernel.slots = static_cast<int>(2 + random() % (recipe.kernel.slots - 1));
  if (random() % 2 == 0) recipe.kernel.consumers = 4 / recipe.kernel.warps;
  return recipe;
}

/// One plane in which each row of blocks attends the blocks that `columns` lists for it.
template <class Columns>
Mask block_mask(int64_t rows, int64_t key_blocks, int64_t block, Columns columns) {
  MaskBuilder builder({.queries = rows * block, .keys = key_blocks * block});
  for (int64_t row = 0; row < rows; ++row) {
    std::vector<Interval> keys;
    for (const int64_t column : std::set<int64_t>(columns(row))) keys.push_back({column * block, (column + 1) * block});
    builder.add_rows(keys, block);
  }
  return std::move(builder).finish();
}

Mask dense_mask(int64_t queries, int64_t keys) {
  MaskBuilder builder({.queries = queries, .keys = keys});
  builder.add_rows(std::array{Interval{0, keys}}, queries);
  return std::move(builder).finish();
}

Mask scattered_mask(int64_t blocks, int64_t block) {
  std::mt19937_64 random(1);
  return block_mask(blocks, blocks, block, [&](int64_t) {
    std::set<int64_t> columns;
    while (columns.size() < 9) columns.insert(static_cast<int64_t>(random() % blocks));
    return columns;
  });
}

Mask window_mask(int64_t blocks) {
  return block_mask(blocks, blocks + 4, 64, [](int64_t row) { return std::set{row, row + 1, row + 2, row + 4}; });
}

Goal h100_goal(const Problem& problem = {}) { return {.problem = problem, .target = find_target("h100")}; }

Recipe small_recipe() {
  return {.kernel = {.engine = Engine::warp, .consumers = 4, .warps = 1, .rows = 16, .keys = 16, .slots = 12},
          .group_jobs = 12,
          .split_columns = 64};
}

TEST_CASE("Any recipe and order computes exactly the mask") {
  const uint64_t seed = GENERATE(range(0, 200));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const Mask mask = random_mask(seed);
  const Goal goal = random_goal(mask.shape(), random);
  const Recipe recipe = random_recipe(goal, random);
  for (const OrderKind kind : {OrderKind::unshared, OrderKind::row_major, OrderKind::greedy}) {
    CAPTURE(kind);
    CHECK_NOTHROW(check_program(mask, compile_recipe(mask, goal, recipe, {.kind = kind}).program));
  }
}

TEST_CASE("Ranked recipes are distinct, ascending and all compile") {
  const uint64_t seed = GENERATE(range(0, 24));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const Mask mask = random_mask(seed);
  const Goal goal = random_goal(mask.shape(), random);
  const auto kind = static_cast<OrderKind>(seed % 3);
  const auto ranked = rank_recipes(mask, goal, kind, true);
  REQUIRE(!ranked.empty());
  CHECK(std::ranges::is_sorted(ranked, {}, &RankedRecipe::modelled_us));
  for (const RankedRecipe& each : ranked) {
    CHECK(std::ranges::count(ranked, each.recipe, &RankedRecipe::recipe) == 1);
    CHECK_NOTHROW(check_program(mask, compile_recipe(mask, goal, each.recipe, {.kind = kind}).program));
  }
}

TEST_CASE("A learned program is right, no slower than greedy, and comes back from its table") {
  const uint64_t seed = GENERATE(range(0, 30));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const Mask mask = random_mask(seed);
  const Goal goal = random_goal(mask.shape(), random);
  const Recipe recipe = random_recipe(goal, random);
  const Compiled greedy = compile_recipe(mask, goal, recipe, {});
  const Compiled learned = compile_recipe(mask, goal, recipe, {.kind = OrderKind::learned, .seed = seed});
  CHECK_NOTHROW(check_program(mask, learned.program));
  CHECK(learned.program.microseconds <= greedy.program.microseconds);

  OrderTable table = OrderTable::decode(learned.orders.encode());
  table.merge(greedy.orders);
  const Compiled again = compile_recipe(mask, goal, recipe, {.kind = OrderKind::learned, .table = &table});
  CHECK(again.table_misses == 0);
  CHECK(again.program == learned.program);
  CHECK(again.orders.encode() == learned.orders.encode());
}

TEST_CASE("Greedy entries serve a greedy compile, and do not stop learning") {
  const Mask mask = scattered_mask(48, 16);
  const Compiled greedy = compile_recipe(mask, h100_goal(), small_recipe(), {});
  const Compiled again = compile_recipe(mask, h100_goal(), small_recipe(), {.table = &greedy.orders});
  CHECK(again.table_hits == greedy.table_misses);
  CHECK(again.program == greedy.program);
  const Compiled learned =
      compile_recipe(mask, h100_goal(), small_recipe(), {.kind = OrderKind::learned, .table = &greedy.orders});
  CHECK(learned.table_hits == 0);
  CHECK(learned.program.microseconds < greedy.program.microseconds);
}

TEST_CASE("A learned lineup is right, no slower than greedy, and serves both orders from its table") {
  const uint64_t seed = GENERATE(range(0, 10));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const Mask mask = seed == 0 ? scattered_mask(96, 16) : random_mask(seed);
  const Goal goal = random_goal(mask.shape(), random);
  const Compiled learned = compile_program(mask, goal, {.kind = OrderKind::learned});
  CHECK_NOTHROW(check_program(mask, learned.program));
  CHECK(learned.program.microseconds <= compile_program(mask, goal, {}).program.microseconds);

  const OrderTable table = OrderTable::decode(learned.orders.encode());
  for (const OrderKind kind : {OrderKind::greedy, OrderKind::learned}) {
    const Compiled again = compile_program(mask, goal, {.kind = kind, .seed = 1, .table = &table});
    CHECK(again.table_misses == 0);
    CHECK(again.program.sheets == learned.program.sheets);
  }
}

TEST_CASE("Regrouping loads fewer bytes on a scattered mask") {
  const Mask mask = scattered_mask(128, 16);
  const Goal goal = h100_goal();
  Lineup lineup{.recipe = small_recipe()};
  lineup.recipe.group_jobs = 4;
  const auto loaded_bytes = [&] {
    const Program program = compile_lineup(mask, goal, lineup, {}).program;
    CHECK_NOTHROW(check_program(mask, program));
    return count_traffic(mask, program).loaded_bytes;
  };
  const int64_t before = loaded_bytes();
  lineup.seating = regroup(mask, std::array{0U}, lineup.recipe, model_costs(goal, lineup.recipe), {.effort = 1 << 26});
  CHECK(loaded_bytes() < before * 99 / 100);
}

TEST_CASE("A seating that does not name each row once moves none") {
  const Mask mask = block_mask(4, 4, 16, [](int64_t row) { return std::set{row}; });
  const auto seating = GENERATE(Seating{{0, 1, 2}}, Seating{{1, 1, 2, 3}}, Seating{{4, 0, 1, 2}}, Seating{{}, {0}});
  CHECK(compile_lineup(mask, h100_goal(), {.recipe = small_recipe(), .seating = seating}, {}).program ==
        compile_recipe(mask, h100_goal(), small_recipe(), {}).program);
}

TEST_CASE("A global row is cut so that its segments join rows with the same columns") {
  const Mask mask = block_mask(512, 512, 32, [](int64_t row) {
    std::set<int64_t> columns;
    for (int64_t column = 0; column < 512; ++column) {
      if (row == 0 || std::abs(row - column) <= 16) columns.insert(column);
    }
    return columns;
  });
  const Recipe recipe = compile_program(mask, h100_goal({.batch = 2}), {}).program.recipe;
  CHECK(recipe.split_columns < 40);
}

TEST_CASE("One entry serves other positions and lengths") {
  const Recipe recipe{
      .kernel = default_configs(Operation::attention, {}, find_target("h100")).front(), .unit = 64, .group_jobs = 4};
  const Compiled shorter = compile_recipe(window_mask(16), h100_goal(), recipe, {});
  CHECK(shorter.orders.size() == 1);
  CHECK(compile_recipe(window_mask(400), h100_goal(), recipe, {.table = &shorter.orders}).table_misses == 0);
}

TEST_CASE("Results do not depend on the thread count") {
  const Mask mask = scattered_mask(64, 16);
  const auto compile_on = [&](int threads) {
    set_thread_count(threads);
    return std::tuple(compile_program(mask, h100_goal(), {.kind = OrderKind::learned}).program,
                      compile_recipe(mask, h100_goal(), small_recipe(), {.kind = OrderKind::learned}).orders.encode());
  };
  const auto alone = compile_on(1);
  CHECK((compile_on(5) == alone));
}

TEST_CASE("Balancing runs each task once for each item and pool") {
  const uint64_t seed = GENERATE(range(0, 40));
  CAPTURE(seed);
  std::mt19937_64 random(seed);
  const Mask mask = random_mask(seed);
  Goal goal = random_goal(mask.shape(), random);
  const Program program = compile_recipe(mask, goal, random_recipe(goal, random), {}).program;
  if (mask.shape().batch == 1) goal.problem.batch = static_cast<int>(1 + random() % 100);

  using Run = std::array<uint32_t, 4>;
  std::multiset<Run> expected;
  const Pools pools(mask.shape(), program.recipe.pooled_heads);
  for (uint32_t item = 0; std::cmp_less(item, goal.problem.batch); ++item) {
    for (uint32_t head = 0; std::cmp_less(head, goal.problem.heads); head += program.recipe.pooled_heads) {
      const uint32_t sheet = program.sheet_of_pool[pools.of(item, head)];
      for (uint32_t task = 0; task < program.sheets[sheet].tasks.size(); ++task)
        expected.insert({sheet, task, item, head});
    }
  }
  std::multiset<Run> found;
  const auto blocks = balance(program, mask.shape(), goal.problem, goal.target);
  CHECK(std::ssize(blocks) <= goal.target.multiprocessors);
  for (const BlockLoad& block : blocks) {
    REQUIRE(!block.assignments.empty());
    for (const Assignment& each : block.assignments) found.insert({each.sheet, each.task, each.item, each.first_head});
  }
  CHECK((found == expected));
}

TEST_CASE("Blocks finish together under a causal mask") {
  const Mask mask = block_mask(64, 64, 64, [](int64_t row) {
    std::set<int64_t> columns;
    for (int64_t column = 0; column <= row; ++column) columns.insert(column);
    return columns;
  });
  const Goal goal = h100_goal({.batch = 2});
  const auto blocks = balance(compile_program(mask, goal, {}).program, mask.shape(), goal.problem, goal.target);
  double all_us = 0;
  for (const BlockLoad& block : blocks) all_us += block.modelled_us;
  const double even_us = all_us / goal.target.multiprocessors;
  CHECK(std::ranges::max(blocks, {}, &BlockLoad::modelled_us).modelled_us < 1.03 * even_us);
}

TEST_CASE("Tasks go to a queue, head by head, only if memory bounds the launch") {
  const auto queue_of = [](const Mask& mask, const Problem& problem) {
    const Goal goal = h100_goal(problem);
    const Program program = compile_program(mask, goal, {}).program;
    const auto blocks = balance(program, mask.shape(), goal.problem, goal.target);
    return queue_tasks(blocks, goal, launch_work(mask, goal, program.recipe));
  };
  const auto queue = queue_of(dense_mask(128, 128), {.batch = 2000, .heads = 4, .kv_heads = 4});
  CHECK(queue.size() >= 8000);
  CHECK(
      std::ranges::is_sorted(queue, {}, [](const Assignment& each) { return std::pair(each.item, each.first_head); }));
  CHECK(queue_of(dense_mask(128, 128), {.batch = 20, .heads = 4, .kv_heads = 4}).empty());
  CHECK(queue_of(dense_mask(1024, 1024), {.batch = 2000, .heads = 4, .kv_heads = 4}).empty());
}

TEST_CASE("A sparse product of whole pieces takes a queue unless its last tasks would end late") {
  const auto is_queued = [](const Mask& mask, int heads, int64_t block = 64) {
    Goal goal = make_goal(Operation::spmm, {.heads = heads, .kv_heads = heads}, mask.shape(), find_target("h100"));
    goal.block = block;
    Recipe recipe{.kernel = default_configs(goal.operation, goal.problem, goal.target).front(), .unit = 64};
    recipe.group_jobs = recipe.kernel.consumers;
    recipe.by_similarity = false;
    const auto blocks =
        balance(compile_recipe(mask, goal, recipe, {}).program, mask.shape(), goal.problem, goal.target);
    return !queue_tasks(blocks, goal, launch_work(mask, goal, recipe)).empty();
  };
  CHECK(is_queued(dense_mask(4096, 4096), 33));
  CHECK_FALSE(is_queued(dense_mask(4096, 4096), 33, 1));
  const Mask long_last_rows = block_mask(64, 1024, 64, [](int64_t row) {
    return std::views::iota(int64_t{0}, row < 60 ? int64_t{64} : 512) | std::ranges::to<std::set>();
  });
  CHECK_FALSE(is_queued(long_last_rows, 48));
}

TEST_CASE("A few rows with many keys are split over the whole GPU") {
  const Mask mask = dense_mask(16, 131072);
  const Goal goal = h100_goal({.heads = 8, .kv_heads = 2});
  const Program program = compile_program(mask, goal, {}).program;
  CHECK_NOTHROW(check_program(mask, program));
  CHECK(balance(program, mask.shape(), goal.problem, goal.target).size() > 100);
}

TEST_CASE("Grouping finds similar rows that are far apart") {
  const Mask mask = block_mask(64, 64, 16, [](int64_t row) {
    return std::set{row % 16, 16 + row % 16, 32 + row % 16};
  });
  Recipe recipe = small_recipe();
  recipe.group_jobs = 4;
  const Traffic similar = count_traffic(mask, compile_recipe(mask, h100_goal(), recipe, {}).program);
  CHECK(similar.loaded_bytes == similar.compulsory_bytes);
  recipe.by_similarity = false;
  const Traffic neighbours = count_traffic(mask, compile_recipe(mask, h100_goal(), recipe, {}).program);
  CHECK(neighbours.loaded_bytes == neighbours.unshared_bytes);
}

TEST_CASE("The unshared order loads each live block on its own") {
  const int block = GENERATE(16, 32, 64);
  const Mask mask = scattered_mask(64, block);
  CHECK(natural_block(mask) == block);
  const Traffic traffic = count_traffic(mask, compile(mask, {}, {.order = OrderKind::unshared}).programs.at(0));
  CHECK(traffic.unshared_bytes == int64_t{16} * 64 * block * (128 + 9 * 256));
  CHECK(traffic.loaded_bytes == traffic.unshared_bytes);
}

TEST_CASE("A causal edge does not hide the natural block") {
  const auto live = [](int64_t, int64_t query, int64_t key) {
    return key <= query && (query / 64 - key / 64) % 2 == 0;
  };
  CHECK(natural_block(mask_from({.queries = 300, .keys = 300}, live)) == 64);
}

TEST_CASE("A mask with too many live blocks is refused") {
  CHECK_THROWS_WITH(compile(dense_mask(1 << 22, 1 << 22), {}), Catch::Contains("live blocks"));
}

TEST_CASE("A recipe that is out of range is refused") {
  Recipe recipe = small_recipe();
  recipe.group_jobs = max_task_jobs + 1;
  CHECK_THROWS_AS(compile_recipe(scattered_mask(16, 16), h100_goal(), recipe, {}), InputError);
}

}  // namespace
}  // namespace ziggs
