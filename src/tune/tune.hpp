#pragma once

#include <vector>

#include "tune/card.hpp"

namespace ziggs {

struct Tuned {
  Program program;
  OrderTable orders;  ///< Those that the program uses.
  size_t winner = 0;
  std::vector<CandidateResult> candidates;
  bool cut_short = false;  ///< By the time budget.
};

/// Searches kernels, groupings and orders of the tokens for the fastest program. Without a `make_trial` it ranks by the
/// cost model.
Tuned tune(const Workload& workload, const Ordering& ordering, const TrialMaker& make_trial, const Progress& progress,
           const SearchOptions& options = {});

}  // namespace ziggs
