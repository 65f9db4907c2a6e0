#include "tune/race.hpp"

#include "support/text.hpp"

namespace ziggs {
namespace {

std::vector<CandidateResult> search_all(const std::vector<Candidate>& candidates, const Progress& progress) {
  Search search(progress);
  search.add(candidates);
  search.confirm_leaders();
  static_cast<void>(search.winner());  // It throws if there is none.
  return search.results();
}

Verdict verdict_on(const std::vector<CandidateResult>& results) {
  const size_t winner = rank_candidates(results).front();
  Verdict verdict{winner, results[winner].name, results[winner].microseconds(), results.size()};
  for (const CandidateResult& result : results) {
    if (!result.competes()) verdict.failures.push_back(concat(result.name, " failed: ", result.failure));
  }
  return verdict;
}

}  // namespace

Verdict race(const std::vector<Candidate>& candidates, const Progress& progress) {
  return verdict_on(search_all(candidates, progress));
}

std::array<double, 2> duel(const Candidate& first, const Candidate& second, const Progress& progress) {
  const std::vector<CandidateResult> both = search_all({first, second}, progress);
  for (const CandidateResult& result : both) {
    if (!result.competes()) fail(result.failure);
  }
  return {both[0].microseconds(), both[1].microseconds()};
}

Verdict race_against_default(const std::vector<Candidate>& candidates, const Progress& progress) {
  const std::vector<CandidateResult> results = search_all(candidates, progress);
  Verdict verdict = verdict_on(results);
  if (!results.front().competes()) return verdict;
  verdict.default_us = verdict.microseconds;
  if (verdict.winner == 0) return verdict;
  const auto [default_us, winner_us] = duel(candidates.front(), candidates[verdict.winner], progress);
  if (default_us <= winner_us) verdict.winner = 0;
  verdict.name = candidates[verdict.winner].name;
  verdict.microseconds = std::min(default_us, winner_us);
  verdict.default_us = default_us;
  return verdict;
}

}  // namespace ziggs
