#include "cpu/options.hpp"

#include <array>
#include <cmath>

#include "support/text.hpp"

namespace ziggs {

void check_options(const AttentionOptions& options) {
  if (!std::isfinite(options.soft_cap) || options.soft_cap < 0) {
    refuse("soft_cap is ", options.soft_cap, ", but it must be finite and above 0, or 0 for none.");
  }
  if (!(options.dropout >= 0 && options.dropout < 1)) {
    refuse("dropout is ", options.dropout, ", but it must be from 0 to below 1.");
  }
  if (options.dropout > 0 && options.seed == nullptr) refuse("dropout is ", options.dropout, ", but there is no seed.");
  if (options.query_offset < -max_mask_tokens || options.query_offset > max_mask_tokens) {
    refuse("query_offset is ", options.query_offset, ", but its magnitude must be at most ", max_mask_tokens, ".");
  }
}

void check_features(const AttentionOptions& options, const AttentionFeatures& planned) {
  using Feature = std::pair<const char*, bool AttentionFeatures::*>;
  constexpr std::array<Feature, 5> features{{{"padding", &AttentionFeatures::padding},
                                             {"soft_cap", &AttentionFeatures::soft_cap},
                                             {"alibi", &AttentionFeatures::alibi},
                                             {"sinks", &AttentionFeatures::sinks},
                                             {"dropout", &AttentionFeatures::dropout}}};
  AttentionFeatures used = options.features();
  used.padding = used.padding || planned.padding;
  for (const auto& [name, feature] : features) {
    if (used.*feature == planned.*feature) continue;
    refuse("the run ", used.*feature ? "uses " : "does not use ", name, ", but the plan was made ",
           planned.*feature ? "with" : "without", " it. Give the plan's problem the options' features().");
  }
}

QueryOptions::QueryOptions(const AttentionOptions& options, int64_t item, int64_t head, int64_t query)
    : head_(head),
      position_(options.query_offset + query),
      slope_(options.alibi_slopes == nullptr ? 0 : options.alibi_slopes[head]),
      dropout_(options.dropout) {
  if (dropout_ > 0) draws_ = Draws::of(*options.seed, item);
}

float QueryOptions::bias(int64_t key) const { return -slope_ * static_cast<float>(std::abs(position_ - key)); }

float QueryOptions::kept(int64_t key) const {
  if (dropout_ == 0) return 1;
  return draws_.at(head_, position_, key) < dropout_threshold(dropout_) ? 0 : 1 / (1 - dropout_);
}

}  // namespace ziggs
