// Tuning the product with packed weights.
#pragma once

#include "report/text.hpp"
#include "support/text.hpp"
#include "tune/search.hpp"
#include "weights/tuned.hpp"

namespace ziggs {

struct TunedLayer {
  TunedTiles tiles;
  double microseconds = 0;
  std::optional<double> dense_us;  ///< cuBLASLt's best, if it could run.
  std::string dense_name;          ///< Which of its ways that was, or why none ran.
  std::vector<std::string> failures;
};

/// Times every promising choice of tiles on the card that is there, for each number of tokens. Throws Error if there
/// is none.
void tune_layer(const WeightLayout& layout, std::span<const int64_t> token_counts, const Progress& progress,
                const std::function<void(const TunedLayer&)>& report);

/// One sentence, which says plainly if dense is faster.
inline std::string summarise(const TunedLayer& layer) {
  const std::string own = concat(format_time(layer.microseconds), " with tiles of ", name_of(layer.tiles.choice), ". ");
  if (!layer.dense_us) return concat(own, "Dense was not timed: ", layer.dense_name);
  const double ratio = *layer.dense_us / layer.microseconds;
  return concat(own, "Dense cuBLASLt takes ", format_time(*layer.dense_us), ", so ", ratio > 1 ? "packed" : "dense",
                " is faster, by ", format_number(ratio > 1 ? ratio : 1 / ratio), " times.");
}

}  // namespace ziggs
