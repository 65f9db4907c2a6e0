#ifndef ZIGGS_CUDA

#include "tune/card.hpp"
#include "tune/kernels.hpp"
#include "tune/layers.hpp"
#include "tune/operations.hpp"
#include "ziggs/error.hpp"

namespace ziggs {

namespace {

[[noreturn]] void no_card() { throw Error("this build has no GPU parts, since it found no CUDA Toolkit."); }

}  // namespace

Card find_card() { no_card(); }

Measurement tune_decode(const DecodeSizes& /*sizes*/, const Progress& /*progress*/) { no_card(); }
Measurement tune_dynamic(const SampleMask& /*mask*/, Operation /*pass*/, const Progress& /*progress*/) { no_card(); }
Measurement time_page_selection(const DecodeSizes& /*sizes*/, const Progress& /*progress*/) { no_card(); }
Measurement time_block_selection(const SelectionSizes& /*sizes*/, const Progress& /*progress*/) { no_card(); }
Measurement time_topk(const TopkSizes& /*sizes*/, const Progress& /*progress*/) { no_card(); }
Audit audit_on_card(const AuditArguments& /*arguments*/, const SelectionOptions& /*options*/) { no_card(); }

void tune_layer(const WeightLayout& /*layout*/, std::span<const int64_t> /*token_counts*/, const Progress& /*progress*/,
                const std::function<void(const TunedLayer&)>& /*report*/) {
  no_card();
}

std::vector<std::filesystem::path> store_kernels(const ScheduleFile& /*file*/, const Target& /*target*/,
                                                 const std::filesystem::path& /*directory*/) {
  throw Error("this build cannot compile kernels, since it found no CUDA Toolkit.");
}

}  // namespace ziggs

#endif
