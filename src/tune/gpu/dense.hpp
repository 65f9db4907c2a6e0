#pragma once

#include <array>
#include <memory>
#include <vector>

#include "ops/lift.hpp"

namespace ziggs {

/// A dense layer on cuBLASLt, to time beside a packed one. For int8 and fp8 it first quantises the tokens. It applies
/// no scales and no bias, which can only flatter it.
class DenseLayer {
 public:
  /// Throws Error if cuBLASLt cannot be loaded or has no kernel for the problem.
  DenseLayer(const Device& device, const WeightLayout& layout, DataType x, int64_t tokens);

  /// How many ways cuBLASLt suggests, over its algorithms, its types of output and its modes of summing.
  [[nodiscard]] size_t ways() const { return ways_.size(); }
  [[nodiscard]] const std::string& name(size_t way) const { return ways_[way].name; }
  /// `weights` and `x` are contiguous, and `out` has room for 32 bits an element.
  void run(size_t way, const void* weights, const void* x, void* out, Stream stream) const;

 private:
  using Handle = std::shared_ptr<void>;
  struct Way {
    std::string name;
    Handle operation;
    Handle out;
    bool integer_factors;
    std::array<uint64_t, 8> algorithm;
  };

  void add_ways(int out_type, bool integer_factors, bool fast_sums);

  const Device& device_;
  WeightLayout layout_;
  ConstTensor x_;
  TokenLifter quantiser_;
  DeviceBuffer quantised_memory_;
  LiftedTokens quantised_;
  DeviceBuffer workspace_;
  Handle library_;
  Handle weights_layout_;
  Handle x_layout_;
  std::vector<Way> ways_;
};

}  // namespace ziggs
