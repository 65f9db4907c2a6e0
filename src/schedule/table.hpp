#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/hash.hpp"
#include "ziggs/program.hpp"

namespace ziggs {

struct Costs;
struct Demand;
struct TimedOrder;

/// What the search before ordering chose for a whole mask.
struct Lineup {
  Recipe recipe;
  std::vector<std::vector<uint32_t>> seating;  ///< A `Seating`.
  uint64_t nanoseconds = 0;                    ///< Modelled, with greedy orders.
};

/// The pattern-to-order table.
class OrderTable {
 public:
  /// Covers all that an order depends on, so a change to the cost model leaves old entries unused.
  static Digest key(const Demand& demand, const Costs& costs);

  /// Throws InputError with the cause if the bytes are not a `.ztable` file.
  static OrderTable decode(std::string_view bytes);
  /// Equal tables give equal bytes, in whatever order their entries came.
  [[nodiscard]] std::string encode() const;

  /// Keeps the cheaper order for each key. Merging is commutative, associative and idempotent.
  void merge(const OrderTable& other);
  [[nodiscard]] size_t size() const { return entries_.size(); }

  void insert(const Digest& key, const TimedOrder& order);
  /// The entry under `key`, if it is a valid order for the demand and takes the time that it claims.
  [[nodiscard]] std::optional<TimedOrder> find(const Digest& key, const Demand& demand, const Costs& costs) const;

  void insert(const Digest& key, const Lineup& lineup);
  /// The entry under `key`, if it has the kernel, the unit and the pooling of one of `recipes`.
  [[nodiscard]] std::optional<Lineup> find(const Digest& key, std::span<const Recipe> recipes) const;

 private:
  /// Less is better.
  struct Entry {
    uint64_t cycles = 0;
    bool greedy = true;
    std::string order;                               ///< Or a lineup, whose `cycles` are nanoseconds.
    auto operator<=>(const Entry&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  void keep_better(const Digest& key, const Entry& entry);

  std::map<Digest, Entry> entries_;
};

/// Throws InputError with the path and the cause.
OrderTable read_table(const std::filesystem::path& path);

/// The table that ships with the library.
const OrderTable& shipped_table();

}  // namespace ziggs
