// What learning sees of an episode: its shortlist of actions, their features, and the finish time that rewards follow.
#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "schedule/episode.hpp"
#include "support/math.hpp"

namespace ziggs {
namespace {

constexpr size_t surveyed_classes = 48;
constexpr int listed_bundles = 3;
constexpr int load_features = 18;

template <class Part, class Whole>
float ratio(Part part, Whole whole) {
  return static_cast<float>(part) / static_cast<float>(whole);
}

float flag(bool value) { return value ? 1 : 0; }

uint64_t lowest_bits(uint64_t bits, int count) {
  uint64_t rest = bits;
  for (; count > 0 && rest != 0; --count) rest &= rest - 1;
  return bits ^ rest;
}

/// The 32-norm: near the larger of the two, but it also moves with one that is close behind.
double soft_maximum(double first, double second) {
  constexpr int squarings = 5;
  const auto [least, most] = std::minmax(first, second);
  double value = least / most;
  for (int count = 0; count < squarings; ++count) value *= value;
  value += 1;
  for (int count = 0; count < squarings; ++count) value = std::sqrt(value);
  return most * value;
}

}  // namespace

/// What the features of all actions in one state have in common.
struct Episode::Scene {
  float sharing = 1;     ///< The mean users of an open column.
  float link_share = 0;  ///< The link's part of the cycles that an open column costs.
  float lead = 0;        ///< How far the link is ahead of the pipe: 1 when the ring is full of work.
  float ending = 0;      ///< Rises to 1 as a waiting job's turn comes within a ring's length.
  uint64_t soon = 0;     ///< The waiting bundles that are next in line.
  int shortest = 0;
  int most_left = 1;
  /// For each running bundle, the steps by which its consumer would be early for the next load, or late if negative.
  std::array<float, max_task_jobs> slack{};
};

Episode::Scene Episode::survey() const {
  Scene scene;
  const int width = costs_.columns_per_load;
  const int64_t landing = ring_.next_transfer() + int64_t{width} * costs_.column_link + costs_.landing_latency;
  if (active_ != 0) {
    scene.sharing = ratio(active_pairs_, open_columns_);
    scene.shortest = best_bit(active_, [&](int bundle) { return -progress_[bundle].columns_left; });
    const float ring_columns = static_cast<float>(costs_.slots * width) / scene.sharing;
    scene.ending = flag(waiting_ != 0) / (1 + ratio(progress_[scene.shortest].columns_left, ring_columns) * 4);
  }
  const float pipe = scene.sharing * ratio(costs_.step_pipe, width) + static_cast<float>(costs_.column_pipe);
  scene.link_share = ratio(costs_.column_link, pipe + static_cast<float>(costs_.column_link));
  scene.lead =
      std::clamp(ratio(ring_.pipe_free() - landing, pipe * static_cast<float>(costs_.slots * width)), -1.F, 1.F);
  scene.soon = lowest_bits(waiting_, ceil_div(costs_.consumers, 3));
  for_each_bit(active_, [&](int bundle) {
    const Progress& progress = progress_[bundle];
    scene.most_left = std::max(scene.most_left, progress.columns_left);
    const int64_t ready = std::max(landing, ring_.pipe_free() - costs_.step_latency);
    scene.slack[bundle] =
        std::clamp(ratio(ready - ring_.consumer_free(progress.consumer), costs_.step_latency), -4.F, 2.F);
  });
  return scene;
}

ActionFeatures Episode::describe_load(const Action& action, const Scene& scene) const {
  const int width = costs_.columns_per_load;
  const int users = std::popcount(action.users);
  float early = 0;
  float latest = 0;
  float length = 0;
  for_each_bit(action.users, [&](int bundle) {
    early += std::max(scene.slack[bundle], 0.F);
    latest = std::max(latest, -scene.slack[bundle]);
    length += ratio(progress_[bundle].columns_left, scene.most_left) - 0.5F;
  });
  float wanted_soon = 0;
  float wanted_later = 0;
  for (int at = 0; at < action.columns && waiting_ != 0; ++at) {
    const uint64_t need = need_[open_[classes_[action.classes[at]].next]];
    wanted_soon += ratio(std::popcount(need & scene.soon), std::popcount(scene.soon) * action.columns);
    wanted_later += ratio(std::popcount(need & waiting_), std::popcount(waiting_) * action.columns);
  }
  const float crowd = ratio(users, scene.sharing) - 1;
  const float waits = flag(waiting_ != 0);
  const float pull = std::clamp(urgency(action.users) / scene.sharing, -4.F, 4.F);
  const float hurries = waits * flag(has_bit(action.users, scene.shortest));
  const std::array<float, load_features> own{pull,
                                             pull * waits,
                                             crowd,
                                             crowd * scene.lead,
                                             crowd * waits,
                                             crowd * scene.ending,
                                             ratio(users * width - action.served, width),
                                             1 - ratio(action.columns, width),
                                             wanted_soon,
                                             wanted_soon * scene.ending,
                                             wanted_later,
                                             early / scene.sharing,
                                             latest,
                                             latest * latest / 4,
                                             length / scene.sharing,
                                             length / scene.sharing * waits,
                                             hurries,
                                             hurries * scene.ending};
  ActionFeatures features{};
  std::ranges::copy(own, features.begin());
  return features;
}

ActionFeatures Episode::describe_start(const Action& action, const Scene& scene) const {
  const int width = costs_.columns_per_load;
  int claimed = 0;
  int claims = 0;
  float depth = 0;
  for (size_t load = first_load_within(action.reach); load < entries_.size(); ++load) {
    const int columns = claimable_columns(load, action.bundle);
    claimed += columns;
    claims += columns > 0 ? 1 : 0;
    if (columns > 0) depth = std::max(depth, ratio(ring_.next_held_entry() - entries_[load], costs_.slots));
  }
  int shared = 0;
  for (const uint64_t need : need_) shared += has_bit(need, action.bundle) && (need & active_) != 0 ? 1 : 0;
  const int length = progress_[action.bundle].columns_left;
  const std::array<float, action_features - load_features - 1> own{
      ratio(length, progress_[longest_waiting()].columns_left + 1),
      std::min(ratio(length, even_share() + 1), 2.F),
      ratio(claimed, width) * scene.link_share,
      ratio(claims * width - claimed, width),
      ratio(shared - length, width) * scene.link_share / static_cast<float>(costs_.consumers),
      depth * depth,
      depth * scene.lead};
  ActionFeatures features{};
  std::ranges::copy(own, features.begin() + load_features);
  return features;
}

void Episode::list_starts(const Scene& scene, std::vector<Choice>& choices) const {
  const auto offer = [&](const Action& action) {
    if (!std::ranges::contains(choices, action, &Choice::action))
      choices.push_back({action, describe_start(action, scene)});
  };
  const Action greedy = choices.front().action;
  for_each_bit(lowest_bits(waiting_, listed_bundles) | bit(longest_waiting()),
               [&](uint32_t bundle) { offer({.bundle = bundle, .reach = greedy.reach}); });
  if (entries_.empty()) return;
  for (const int reach : {0, costs_.slots / 2, costs_.slots * 3 / 4}) offer({.bundle = greedy.bundle, .reach = reach});
}

/// The classes that are best by each of several measures.
void Episode::list_loads(const Scene& scene, std::vector<Choice>& choices) const {
  constexpr size_t measures = 7;
  std::array<float, measures> best_scores{};
  best_scores.fill(std::numeric_limits<float>::lowest());
  std::array<uint32_t, measures> best{};
  const size_t count = std::min(classes_.size(), surveyed_classes);
  for (size_t at = 0; at < count; ++at) {
    const auto index = static_cast<uint32_t>((entries_.size() * surveyed_classes + at) % classes_.size());
    const uint64_t users = classes_[index].users;
    float slack = 0;
    for_each_bit(users, [&](int bundle) { slack += scene.slack[bundle]; });
    const float pull = urgency(users);
    const auto crowd = static_cast<float>(std::popcount(users));
    const auto wanted = static_cast<float>(std::popcount(need_[open_[classes_[index].next]] & scene.soon));
    const std::array<float, measures> scores{pull,
                                             slack,
                                             slack + 2 * crowd,
                                             slack - 2 * crowd,
                                             slack + crowd - 8 * wanted,
                                             slack + 8 * wanted,
                                             slack + 16 * flag(has_bit(users, scene.shortest))};
    for (size_t measure = 0; measure < measures; ++measure) {
      if (scores[measure] <= best_scores[measure]) continue;
      best_scores[measure] = scores[measure];
      best[measure] = index;
    }
  }
  for (const uint32_t seed : best) {
    const auto has_seed = [&](const Choice& choice) {
      return choice.action.users != 0 && choice.action.classes[0] == seed;
    };
    if (std::ranges::any_of(choices, has_seed)) continue;
    const Action action = pack(seed);
    choices.push_back({action, describe_load(action, scene)});
  }
}

StateFeatures Episode::shortlist(std::vector<Choice>& choices) {
  const Action greedy = greedy_action();
  classify();
  const Scene scene = survey();
  choices.assign(1, {greedy, can_start() ? describe_start(greedy, scene) : describe_load(greedy, scene)});
  choices.front().features[greedy_feature] = 1;
  if (can_start()) {
    list_starts(scene, choices);
  } else {
    list_loads(scene, choices);
  }
  const float open = ratio(open_columns_, costs_.columns_per_load * costs_.slots);
  const float waiting = ratio(waiting_pairs_, costs_.columns_per_load * costs_.slots * costs_.consumers);
  const float uneven = ratio(scene.most_left, even_share() + 1);
  return {1,
          open,
          open * scene.link_share,
          waiting,
          waiting * scene.link_share,
          scene.lead,
          scene.ending,
          std::min(uneven, 4.F),
          ratio(std::popcount(idle_), costs_.consumers),
          std::min(open + waiting, 1.F)};
}

double Episode::outlook(double sharing) {
  classify();
  const double width = costs_.columns_per_load;
  const double jobs = std::popcount(waiting_);
  const double columns = open_columns_ + static_cast<double>(waiting_pairs_) / sharing;
  const double steps = static_cast<double>(active_pairs_ + waiting_pairs_) / width;
  const double link = static_cast<double>(ring_.next_transfer() + costs_.landing_latency) +
                      columns * costs_.column_link + jobs * costs_.job_link;
  const double pipe = static_cast<double>(ring_.pipe_free()) + steps * costs_.step_pipe + columns * costs_.column_pipe +
                      jobs * costs_.job_pipe;
  return soft_maximum(link, pipe);
}

}  // namespace ziggs
