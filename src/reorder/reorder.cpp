#include "ziggs/reorder.hpp"

#include "reorder/arrange.hpp"
#include "schedule/gather.hpp"
#include "schedule/workload.hpp"
#include "support/text.hpp"

namespace ziggs {

SharedOrder reorder(const Mask& mask, const Problem& problem, const std::string& gpu) {
  constexpr double least_gain = 1.05;  // The model cannot tell closer times apart.
  const MaskShape& shape = mask.shape();
  if (shape.queries != shape.keys) {
    refuse("the mask has ", shape.queries, " queries and ", shape.keys,
           " keys, but a shared order needs as many of each.");
  }
  const Goal goal = make_goal(Operation::attention, problem, shape, find_target(gpu));
  const auto compiled = [&](const Arranged& arranged) {
    const Program program = compile_program(arranged.mask, goal, {}).program;
    return SharedOrder{{.mask = arranged.mask, .programs = {program}}, arranged.queries};
  };
  SharedOrder best = compiled(as_given(mask));
  const double given_us = best.schedule.programs.front().microseconds;
  if (const std::optional<Arranged> fullest = arrange(as_given(mask), true).fullest) {
    SharedOrder found = compiled(*fullest);
    found.pays = least_gain * found.schedule.programs.front().microseconds < given_us;
    if (found.pays) best = std::move(found);
  }
  best.given_us = given_us;
  return best;
}

double tile_fill(const Mask& mask) {
  const int64_t pairs = count_pieces(mask) * piece_tokens * piece_tokens;
  return pairs == 0 ? 1 : static_cast<double>(mask.live_pairs()) / static_cast<double>(pairs);
}

}  // namespace ziggs
