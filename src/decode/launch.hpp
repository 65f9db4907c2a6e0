// How a GPU shares decode's keys among its warps: by a rule, or as it was tuned.
#pragma once

#include <vector>

#include "io/choices.hpp"
#include "kernels/decode/parameters.h"
#include "target/target.hpp"
#include "ziggs/decode.hpp"

namespace ziggs {

/// All of a run's shapes that its launch depends on.
struct DecodeWork {
  int64_t tiles = 0;      ///< Of all requests and key/value heads, if the requests share the queries equally.
  int64_t steps = 0;      ///< The most that a tile can take.
  bool selected = false;  ///< Whether every tile follows a selection, so that they take about equally many.
};

/// The arguments must have been checked, and have a query.
DecodeWork decode_work(const DecodeArguments& arguments);

struct DecodeLaunch {
  int splits = 1;
  int stages = 3;
  int merge_warps = 1;
  bool operator==(const DecodeLaunch&) const = default;
};

/// Such as "8 splits, 3 stages".
std::string name_of(const DecodeLaunch& launch);

struct TunedDecode {
  DecodeWork work;
  DecodeLaunch launch;
};

KernelShape decode_shape(const DecodeProblem& problem, int stages);

/// For one problem on one GPU.
class DecodePlanner {
 public:
  DecodePlanner(const DecodeProblem& problem, Target target) : problem_(problem), target_(std::move(target)) {}

  /// The entry nearest in steps of those for like work, or else the rule's choice. It allocates nothing.
  [[nodiscard]] DecodeLaunch choose(const DecodeWork& work, std::span<const TunedDecode> tuned = {}) const;
  /// What is worth timing. The rule's choice comes first.
  [[nodiscard]] std::vector<DecodeLaunch> choices(const DecodeWork& work) const;

  [[nodiscard]] StoredChoice to_store(const TunedDecode& tuned) const;
  /// The entries for this problem and GPU that this release can launch. Throws InputError with the path and the cause.
  [[nodiscard]] std::vector<TunedDecode> read_tuned(const std::filesystem::path& path) const;

 private:
  [[nodiscard]] int64_t resident_warps(int stages) const;
  [[nodiscard]] std::string key() const;

  DecodeProblem problem_;
  Target target_;
};

}  // namespace ziggs
