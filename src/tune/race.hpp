// Whole searches, for operations whose candidates are all known at the start.
#pragma once

#include <array>

#include "tune/search.hpp"

namespace ziggs {

struct Verdict {
  size_t winner = 0;
  std::string name;  ///< The winner's.
  double microseconds = 0;
  size_t candidates = 0;
  std::vector<std::string> failures;
  std::optional<double> default_us;
};

/// Throws Error if every candidate dropped out.
Verdict race(const std::vector<Candidate>& candidates, const Progress& progress);

/// Times two in turns, so that they meet the same clocks. Throws Error if either drops out.
std::array<double, 2> duel(const Candidate& first, const Candidate& second, const Progress& progress);

/// The first candidate is what an untuned plan takes. Another wins only if it also beats that one in a duel.
Verdict race_against_default(const std::vector<Candidate>& candidates, const Progress& progress);

}  // namespace ziggs
