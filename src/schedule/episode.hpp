#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "schedule/order.hpp"
#include "schedule/simulate.hpp"

namespace ziggs {

inline constexpr int max_load_columns = 8;

/// Starts a job on the consumer that is free first or, if it has `users`, issues a load.
struct Action {
  uint32_t bundle = 0;
  int reach = 0;  ///< How many ring entries back the job claims loads.

  uint64_t users = 0;  ///< A bit for each bundle.
  int columns = 0;
  int served = 0;                                    ///< Pairs of a column and a user that needs it.
  std::array<uint32_t, max_load_columns> classes{};  ///< The class of each column.

  bool operator==(const Action&) const = default;
};

/// What the Q-function sees. Features count in loads, steps and shares, so one set of weights serves every kernel.
inline constexpr int state_features = 10;
inline constexpr int action_features = 26;
/// Set for the greedy action alone.
inline constexpr int greedy_feature = action_features - 1;
using StateFeatures = std::array<float, state_features>;
using ActionFeatures = std::array<float, action_features>;

struct Choice {
  Action action;
  ActionFeatures features{};
};

/// The decision process that orders one group. Every sequence of its actions ends in a valid order.
class Episode {
 public:
  Episode(const Demand& demand, const Costs& costs);

  [[nodiscard]] bool done() const { return (waiting_ | active_) == 0; }
  [[nodiscard]] Action greedy_action();
  void apply(const Action& action);
  [[nodiscard]] const Order& order() const { return order_; }

  /// Replaces `choices` with a few actions, the greedy one first, and describes the state.
  StateFeatures shortlist(std::vector<Choice>& choices);
  /// The modelled finish time, in cycles, if the work that is left met no stall and no padding, and a load served
  /// `sharing` waiting jobs.
  [[nodiscard]] double outlook(double sharing);

 private:
  /// The columns `open_[next]` to `open_[end - 1]`, which the same running jobs need.
  struct Class {
    uint64_t users = 0;
    uint32_t next = 0;
    uint32_t end = 0;
    [[nodiscard]] int size() const { return static_cast<int>(end - next); }
  };
  struct Progress {
    int columns_left = 0;
    int job = 0;
    int consumer = 0;
    float lag = 0;  ///< Loads by which the job is behind an even pace.
  };

  [[nodiscard]] bool can_start() const { return waiting_ != 0 && idle_ != 0; }
  [[nodiscard]] int first_free_consumer() const;
  [[nodiscard]] uint32_t longest_waiting() const;
  [[nodiscard]] float even_share() const;
  [[nodiscard]] int claimable_columns(size_t load, uint32_t bundle) const;
  [[nodiscard]] size_t first_load_within(int reach) const;
  [[nodiscard]] int most_lagging() const;
  [[nodiscard]] float urgency(uint64_t users) const;
  [[nodiscard]] uint32_t most_urgent_class(int bundle) const;
  [[nodiscard]] bool saves_step(uint32_t bundle, int columns) const;
  [[nodiscard]] Action pack(uint32_t seed) const;
  [[nodiscard]] Action without_padded_users(Action action) const;

  struct Scene;
  [[nodiscard]] Scene survey() const;
  [[nodiscard]] ActionFeatures describe_start(const Action& action, const Scene& scene) const;
  [[nodiscard]] ActionFeatures describe_load(const Action& action, const Scene& scene) const;
  void list_starts(const Scene& scene, std::vector<Choice>& choices) const;
  void list_loads(const Scene& scene, std::vector<Choice>& choices) const;

  void classify();
  void pace();
  void start(uint32_t bundle, int reach);
  void load(const Action& action);
  void serve(size_t load, int bundle);

  Costs costs_;
  /// The link has time to spare, so a column is loaded again if that saves a padded step.
  bool reloads_ = false;
  Ring ring_;
  Order order_;
  std::vector<int64_t> entries_;  ///< The ring entry of each load.
  std::vector<uint64_t> need_;    ///< For each column, the bundles that still need it.
  std::array<Progress, max_task_jobs> progress_{};
  uint64_t waiting_ = 0;  ///< Bundles.
  uint64_t active_ = 0;   ///< Bundles.
  uint64_t idle_ = 0;     ///< Consumers.
  int64_t waiting_pairs_ = 0;
  int64_t active_pairs_ = 0;

  bool classified_ = false;
  std::vector<Class> classes_;  ///< None is empty.
  std::vector<uint32_t> open_;
  int open_columns_ = 0;
};

}  // namespace ziggs
