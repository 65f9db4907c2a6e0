// What attention's options mean.
#pragma once

#include <cstdint>

#include "kernels/dropout.h"
#include "ziggs/attention.hpp"

namespace ziggs {

/// Throws InputError for a number outside its limits. It reads no array.
void check_options(const AttentionOptions& options);

/// Throws InputError unless kernels with the `planned` features can run these options.
void check_features(const AttentionOptions& options, const AttentionFeatures& planned);

inline bool is_padding(const TokenRange* ranges, int64_t item, int64_t token) {
  return ranges != nullptr && (token < ranges[item].begin || token >= ranges[item].end);
}

/// The options of one query.
class QueryOptions {
 public:
  QueryOptions(const AttentionOptions& options, int64_t item, int64_t head, int64_t query);

  /// What ALiBi adds to a key's score.
  [[nodiscard]] float bias(int64_t key) const;
  /// What dropout multiplies a key's weight by.
  [[nodiscard]] float kept(int64_t key) const;

 private:
  int64_t head_;
  int64_t position_;
  float slope_;
  float dropout_;
  Draws draws_{};
};

}  // namespace ziggs
