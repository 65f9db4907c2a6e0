#ifndef ZIGGS_CUDA

#include "tune/card.hpp"
#include "tune/kernels.hpp"
#include "tune/layers.hpp"
#include "ziggs/error.hpp"

namespace ziggs {

Card find_card() { throw Error("this build has no GPU parts, since it found no CUDA Toolkit."); }

void tune_layer(const WeightLayout& /*layout*/, std::span<const int64_t> /*token_counts*/, const Progress& /*progress*/,
                const std::function<void(const TunedLayer&)>& /*report*/) {
  find_card();
}

std::vector<std::filesystem::path> store_kernels(const ScheduleFile& /*file*/, const Target& /*target*/,
                                                 const std::filesystem::path& /*directory*/) {
  throw Error("this build cannot compile kernels, since it found no CUDA Toolkit.");
}

}  // namespace ziggs

#endif
