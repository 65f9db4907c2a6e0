// What a card's sensors say, whatever reads them.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace ziggs {

/// A card's normal state under load, unlike every other reason for a lower clock.
inline constexpr const char* power_cap = "power cap";

/// Readings of the multiprocessors' clock.
struct Clocks {
  std::vector<double> mhz;
  std::set<std::string> throttles;  ///< The reasons for which the card held it down.

  void add(const Clocks& more);
};

/// Whether times that were taken at these clocks, one set for each candidate, cannot be compared.
bool are_disturbed(const std::vector<Clocks>& candidates);

/// Of the whole board, over calls that run back to back.
struct Energy {
  double call_mj = 0;
  double watts = 0;
};

/// Keeps the card busy with `run_calls`, which returns how many it finished, while another thread watches a counter of
/// millijoules. Gives nothing if the counter cannot be read or stands still.
std::optional<Energy> measure_energy(const std::function<std::optional<double>()>& read_mj,
                                     const std::function<int()>& run_calls);

}  // namespace ziggs
