// Peng's Q(lambda), without discount, fitted by least squares after each round of episodes.
//
// Q(s, a) = v . state(s) + w . (action(s, a) - the mean of action(s, .) under the exploring policy). One action changes
// the return very little next to what the state decides. Centring keeps the state's part from leaking into w.
#include "schedule/learn.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "schedule/estimate.hpp"
#include "schedule/simulate.hpp"
#include "support/math.hpp"
#include "support/parallel.hpp"

namespace ziggs {
namespace {

constexpr double trace_decay = 0.95;
constexpr float learning_exploration = 0.1F;
constexpr float search_exploration = 0.03F;
/// What a round's evidence is worth one round later.
constexpr double memory = 0.8;
/// The starting weights count as this many decisions.
constexpr double prior_decisions = 300;
/// After a policy that did worse, the next one must expect at least this gain, in loads, to leave the greedy action.
constexpr float least_caution = 0.02F;
constexpr int64_t max_episodes_per_lesson = 24;
/// Longer groups keep the greedy order: one episode would take much of the whole effort.
constexpr int64_t max_lesson_decisions = 50'000;

constexpr int features = state_features + action_features;
// Eigen aligns vectors of such a size, so the order of their sums cannot depend on their addresses.
static_assert(features % 4 == 0);
using Vector = Eigen::Matrix<double, features, 1>;
using Matrix = Eigen::Matrix<double, features, features>;
using WeightVector = Eigen::Matrix<float, features, 1>;
using ActionVector = Eigen::Matrix<float, action_features, 1>;

/// The normal equations of a least-squares fit.
struct Evidence {
  Matrix products = Matrix::Zero();
  Vector targets = Vector::Zero();
};

struct Transition {
  WeightVector taken;
  double best_q = 0;
  double reward = 0;
};

/// The standard fixes this engine's output, but not that of its distributions.
class Random {
 public:
  Random(uint64_t seed, uint64_t round, uint64_t episode)
      : engine_((seed * 1'000'003 + round) * 1'000'000'007 + episode) {}
  size_t below(size_t count) { return engine_() % count; }
  bool chance(float probability) { return static_cast<float>(engine_() >> 40) < probability * (1 << 24); }

 private:
  std::mt19937_64 engine_;
};

int64_t decisions(const Lesson& lesson) { return std::ssize(lesson.best.order.users) + lesson.demand->bundles; }

int64_t count_pairs(const Demand& demand) {
  int64_t pairs = 0;
  for (const uint64_t users : demand.users) pairs += std::popcount(users);
  return pairs;
}

/// Whether the best order is further than half a percent from one that loads each column once, with no stall.
bool has_room(const Lesson& lesson) {
  const Costs& costs = lesson.costs;
  const int64_t columns = std::ssize(lesson.demand->users);
  const int64_t steps = ceil_div(count_pairs(*lesson.demand), costs.columns_per_load);
  const Bounds least =
      bounds(costs, static_cast<double>(steps), 0, static_cast<double>(columns), lesson.demand->bundles);
  return columns > 0 && static_cast<double>(lesson.best.cycles) > 1.005 * std::max(least.pipe, least.link) &&
         decisions(lesson) <= max_lesson_decisions;
}

/// The lessons that learning could improve, shuffled so that any stretch of them is a fair sample.
std::vector<Lesson*> open_lessons(std::span<Lesson> lessons, uint64_t seed) {
  std::vector<Lesson*> open;
  Random random(seed, 0, 0);
  for (Lesson& lesson : lessons) {
    if (!has_room(lesson)) continue;
    open.push_back(&lesson);
    std::swap(open.back(), open[random.below(open.size())]);
  }
  return open;
}

/// The lessons of a run of episodes, in turn from `first`, until they have about `budget` decisions.
std::vector<Lesson*> take_turns(std::span<Lesson* const> lessons, size_t first, int64_t budget, int64_t most_turns) {
  std::vector<Lesson*> turns;
  while (budget > 0 && std::ssize(turns) < most_turns * std::ssize(lessons)) {
    budget -= decisions(*turns.emplace_back(lessons[(first + turns.size()) % lessons.size()]));
  }
  return turns;
}

auto action_vector(const Choice& choice) { return Eigen::Map<const ActionVector>(choice.features.data()); }

size_t best_choice(std::span<const Choice> choices, const Weights& weights) {
  const Eigen::Map<const ActionVector> action_weights(&weights[state_features]);
  size_t best = 0;
  float best_q = std::numeric_limits<float>::lowest();
  for (size_t at = 0; at < choices.size(); ++at) {
    const float q = action_weights.dot(action_vector(choices[at]));
    if (q > best_q) {
      best = at;
      best_q = q;
    }
  }
  return best;
}

/// Plays an epsilon-greedy episode. `observe` sees each decision once it has been applied.
template <class Observe>
Order play(const Demand& demand, const Costs& costs, const Weights& weights, float exploration, Random random,
           Observe observe) {
  Episode episode(demand, costs);
  std::vector<Choice> choices;
  while (!episode.done()) {
    const StateFeatures state = episode.shortlist(choices);
    const size_t best = best_choice(choices, weights);
    const size_t taken = random.chance(exploration) ? random.below(choices.size()) : best;
    episode.apply(choices[taken].action);
    observe(episode, state, choices, best, taken);
  }
  return episode.order();
}

/// Plays an episode, and adds its lambda-returns to the evidence.
TimedOrder explore(const Lesson& lesson, const Weights& weights, const Random& random, Evidence& evidence) {
  const Costs& costs = lesson.costs;
  const auto loads = static_cast<double>(lesson.best.order.users.size());
  const double sharing = static_cast<double>(count_pairs(*lesson.demand)) / loads / costs.columns_per_load;
  const double load_cycles = static_cast<double>(lesson.best.cycles) / loads;
  const Eigen::Map<const WeightVector> all_weights(weights.data());

  std::vector<Transition> transitions;
  double outlook = Episode(*lesson.demand, costs).outlook(sharing);
  const auto observe = [&](Episode& episode, const StateFeatures& state, std::span<const Choice> choices, size_t best,
                           size_t taken) {
    ActionVector mean = (1 - learning_exploration) * action_vector(choices[best]);
    for (const Choice& choice : choices) {
      mean += learning_exploration / static_cast<float>(choices.size()) * action_vector(choice);
    }
    Transition& transition = transitions.emplace_back();
    std::ranges::copy(state, transition.taken.data());
    transition.taken.tail<action_features>() = action_vector(choices[best]) - mean;
    transition.best_q = all_weights.dot(transition.taken);
    transition.taken.tail<action_features>() = action_vector(choices[taken]) - mean;
    const double before = std::exchange(outlook, episode.outlook(sharing));
    transition.reward = (before - outlook) / load_cycles;
  };
  TimedOrder played = timed(play(*lesson.demand, costs, weights, learning_exploration, random, observe), costs);

  // The last reward settles the difference between the outlook and the time that the order really adds.
  double future = (outlook - static_cast<double>(played.cycles)) / load_cycles;
  std::ranges::reverse(transitions);
  for (const Transition& transition : transitions) {
    const double target = transition.reward + future;
    const Vector taken = transition.taken.cast<double>();
    for (int column = 0; column < features; ++column) {
      if (taken[column] != 0) evidence.products.col(column) += taken[column] * taken;
    }
    evidence.targets += target * taken;
    future = trace_decay * target + (1 - trace_decay) * transition.best_q;
  }
  return played;
}

Weights fit(const Evidence& evidence, const Weights& prior) {
  const Matrix products = evidence.products + prior_decisions * Matrix::Identity();
  const Vector targets =
      evidence.targets + prior_decisions * Eigen::Map<const WeightVector>(prior.data()).cast<double>();
  Weights weights{};
  Eigen::Map<WeightVector>(weights.data()) = products.ldlt().solve(targets).cast<float>();
  return weights;
}

/// Plays an episode for each turn, in parallel, keeps the better orders, and returns each episode's time.
template <class Play>
std::vector<int64_t> play_turns(std::span<Lesson* const> turns, Play play_turn) {
  constexpr size_t chunk = 256;
  std::vector<int64_t> cycles;
  for (size_t first = 0; first < turns.size(); first += chunk) {
    std::vector<TimedOrder> played(std::min(chunk, turns.size() - first));
    parallel_for(played.size(), [&](size_t at) { played[at] = play_turn(*turns[first + at], first + at); });
    for (TimedOrder& order : played) {
      Lesson& lesson = *turns[cycles.size()];
      cycles.push_back(order.cycles);
      ++lesson.episodes;
      if (order.cycles < lesson.best.cycles) lesson.best = std::move(order);
    }
  }
  return cycles;
}

}  // namespace

const Weights& shipped_weights() {
  static constexpr Weights weights{{{
#include "schedule/weights.inc"
  }}};
  return weights;
}

Order policy_order(const Demand& demand, const Costs& costs, const Weights& weights) {
  return play(demand, costs, weights, 0, Random(0, 0, 0), [](auto&&...) {});
}

Weights learn_weights(std::span<Lesson> lessons, const Weights& weights, const Effort& effort, uint64_t seed) {
  const std::vector<Lesson*> open = open_lessons(lessons, seed);
  const std::vector<Lesson*> exam = take_turns(open, 0, effort.round_decisions / 4, 1);
  std::vector<double> scales;
  scales.reserve(exam.size());
  for (const Lesson* lesson : exam) scales.push_back(1 / static_cast<double>(lesson->best.cycles));

  Weights current = weights;
  Weights best = weights;
  double best_score = std::numeric_limits<double>::max();
  Evidence evidence;
  size_t played = 0;
  float caution = 0;
  for (int round = 1;; ++round) {
    const auto cycles = play_turns(exam, [&](const Lesson& lesson, size_t) {
      return timed(policy_order(*lesson.demand, lesson.costs, current), lesson.costs);
    });
    const double score = std::inner_product(cycles.begin(), cycles.end(), scales.begin(), 0.0);
    if (score < best_score) {
      best_score = score;
      best = current;
      caution /= 2;
    } else {
      caution = std::max(2 * caution, least_caution);
    }
    if (round > effort.rounds) return best;

    const std::vector<Lesson*> turns = take_turns(open, played, effort.round_decisions, max_episodes_per_lesson);
    played += turns.size();
    std::vector<Evidence> gathered(turns.size());
    play_turns(turns, [&](const Lesson& lesson, size_t turn) {
      return explore(lesson, best, Random(seed, round, turn), gathered[turn]);
    });
    evidence.products *= memory;
    evidence.targets *= memory;
    for (const Evidence& some : gathered) {
      evidence.products += some.products;
      evidence.targets += some.targets;
    }
    current = fit(evidence, weights);
    current[state_features + greedy_feature] += caution;
  }
}

void learn_orders(std::span<Lesson> lessons, const Weights& weights, const Effort& effort, uint64_t seed) {
  const Weights learned = learn_weights(lessons, weights, effort, seed);
  const std::vector<Lesson*> open = open_lessons(lessons, seed);
  const std::vector<Lesson*> turns = take_turns(open, 0, effort.search_decisions, 4 * max_episodes_per_lesson);
  play_turns(turns, [&](const Lesson& lesson, size_t turn) {
    const float exploration = turn < open.size() ? 0 : search_exploration;
    const Random random(seed, effort.rounds + 1, turn);
    return timed(play(*lesson.demand, lesson.costs, learned, exploration, random, [](auto&&...) {}), lesson.costs);
  });
}

}  // namespace ziggs
