#include "schedule/order.hpp"

#include <catch2/catch.hpp>
#include <random>

#include "mask/pattern.hpp"
#include "schedule/learn.hpp"
#include "schedule/simulate.hpp"
#include "schedule/table.hpp"
#include "support/math.hpp"
#include "ziggs/error.hpp"

namespace ziggs {
namespace {

Costs warp_costs(int consumers, int slots, int keys = 16) {
  const KernelConfig kernel{
      .engine = Engine::warp, .consumers = consumers, .warps = 1, .rows = 16, .keys = keys, .slots = slots};
  return model_costs({.problem = {}, .target = find_target("h100")}, {.kernel = kernel});
}

/// Each bundle needs about an eighth of the columns.
Demand random_demand(uint32_t bundles, int columns, std::mt19937_64& random) {
  Demand demand{.bundles = bundles, .users = {}};
  for (int column = 0; column < columns; ++column) {
    uint64_t users = ~uint64_t{0} >> (64 - bundles);
    for (int halvings = 0; halvings < 3; ++halvings) users &= random();
    if (users != 0) demand.users.push_back(users);
  }
  std::ranges::sort(demand.users);
  return demand;
}

TEST_CASE("Any sequence of shortlisted actions gives a valid order") {
  std::mt19937_64 random(GENERATE(range(0, 100)));
  const Costs costs = warp_costs(4, static_cast<int>(2 + random() % 20), 16 << random() % 4);
  const Demand demand = random_demand(1 + random() % 64, 60, random);
  Episode episode(demand, costs);
  for (std::vector<Choice> choices; !episode.done();) {
    episode.shortlist(choices);
    episode.apply(choices[random() % choices.size()].action);
  }
  CHECK(is_valid(episode.order(), demand, costs));
}

TEST_CASE("A column is loaded again if the link has room and that saves a padded step") {
  Costs costs = warp_costs(4, 8, 32);
  // Each bundle has one step of work, but any load of two columns has only half of another's.
  const Demand demand{.bundles = 3, .users = {0b011, 0b101, 0b110}};
  const auto steps = [&](int column_link) {
    costs.column_link = costs.job_link = column_link;
    const Order order = greedy_order(demand, costs);
    CHECK(is_valid(order, demand, costs));
    int count = 0;
    for (const uint64_t users : order.users) count += std::popcount(users);
    return count;
  };
  CHECK(steps(1) == 3);
  CHECK(steps(10'000) == 5);
}

TEST_CASE("A trace obeys the ring") {
  std::mt19937_64 random(GENERATE(range(0, 10)));
  const Costs costs = warp_costs(8, 9);
  Trace trace;
  Ring(costs, &trace).run(greedy_order(random_demand(24, 80, random), costs));
  REQUIRE(std::ssize(trace.entries) > costs.slots);
  for (size_t entry = costs.slots; entry < trace.entries.size(); ++entry) {
    REQUIRE(trace.entries[entry].issued >= trace.entries[entry - costs.slots].released);
  }
  std::vector<int64_t> busy_until(costs.consumers);
  for (const Trace::Use& use : trace.uses) {
    REQUIRE(use.begin >= std::max(trace.entries[use.entry].landed, busy_until[use.consumer]));
    REQUIRE(use.end <= trace.entries[use.entry].released);
    busy_until[use.consumer] = use.end;
  }
  CHECK(trace.finish == std::ranges::max(busy_until));
}

TEST_CASE("Q-learning from zero weights finds a policy that is better on groups that it never saw") {
  std::mt19937_64 random(7);
  const Costs costs = warp_costs(12, 24);
  std::vector<Demand> demands(48);
  for (Demand& demand : demands) demand = random_demand(36, 128, random);
  std::vector<Lesson> lessons;
  for (const Demand& demand : std::span(demands).first(32)) {
    lessons.push_back({&demand, costs, timed(greedy_order(demand, costs), costs)});
  }
  const Weights learned = learn_weights(lessons, {}, {.rounds = 8, .round_decisions = 40'000}, 0);
  const auto unseen_cycles = [&](const Weights& weights) {
    double cycles = 0;
    for (const Demand& demand : std::span(demands).subspan(32)) {
      cycles += static_cast<double>(task_cycles(policy_order(demand, costs, weights), costs));
    }
    return cycles;
  };
  CHECK(unseen_cycles(learned) / unseen_cycles({}) < 0.98);
}

TEST_CASE("Merging tables keeps the cheaper order, in any sequence") {
  std::mt19937_64 random(3);
  const Costs costs = warp_costs(4, 8);
  const Demand demand = random_demand(8, 60, random);
  const Digest key = OrderTable::key(demand, costs);
  const std::vector<uint32_t> positions(demand.users.size());
  const TimedOrder slow = timed(plain_order(demand, positions, costs, false), costs);
  const TimedOrder quick = timed(greedy_order(demand, costs), costs);
  REQUIRE(quick.cycles < slow.cycles);

  OrderTable first;
  OrderTable second;
  first.insert(key, slow);
  second.insert(key, quick);
  second.insert({1, 2}, slow);
  OrderTable both = first;
  both.merge(second);
  second.merge(first);
  second.merge(both);
  CHECK(both.encode() == second.encode());
  const OrderTable decoded = OrderTable::decode(both.encode());
  CHECK(decoded.size() == 2);
  CHECK(decoded.find(key, demand, costs).value().order == quick.order);
  CHECK_THROWS_AS(OrderTable::decode(both.encode().substr(0, 40)), InputError);
}

TEST_CASE("A damaged entry is a miss") {
  std::mt19937_64 random(4);
  const Costs costs = warp_costs(4, 8);
  const Demand demand = random_demand(12, 60, random);
  const Digest key = OrderTable::key(demand, costs);
  TimedOrder entry = timed(greedy_order(demand, costs), costs);
  Order& order = entry.order;
  SECTION("a false time") { --entry.cycles; }
  SECTION("a column out of range") { order.columns[0] = 1000; }
  SECTION("a column left out") { order.columns.back() = no_column; }
  SECTION("a user that is no job") { order.users[0] |= bit(40); }
  SECTION("a load with no user") { order.users[0] = 0; }
  SECTION("a user that is long gone") { order.users.back() |= 1; }
  SECTION("a claim on a load that has left") { order.users[0] |= bit(11); }
  SECTION("a consumer out of range") { order.jobs[0].consumer = 64; }
  SECTION("a bundle twice") { order.jobs[0].bundle = order.jobs[1].bundle; }
  SECTION("a start past the end") { order.jobs.back().start = 1000; }
  SECTION("too few columns") { order.columns.clear(); }
  SECTION("another group's order") { entry = timed(greedy_order(random_demand(12, 60, random), costs), costs); }
  OrderTable table;
  table.insert(key, entry);
  CHECK(!table.find(key, demand, costs));
}

TEST_CASE("The shipped table is up to date") {
  const Pattern pattern = load_pattern(ZIGGS_SOURCE_DIR "/patterns/longformer.json", {});
  const Goal goal{.problem = pattern.problem, .target = find_target("h100")};
  INFO("After a change to the cost model, build the `retrain` target.");
  CHECK(compile_program(pattern.mask, goal, {.kind = OrderKind::learned}).table_misses == 0);
}

}  // namespace
}  // namespace ziggs
