// What a softmax plan holds, for the kernel and the CPU alike.
#pragma once

#include <vector>

#include "kernels/softmax_records.h"
#include "ziggs/softmax.hpp"

namespace ziggs {

/// What a softmax plan takes and how often it repeats its records.
struct SoftmaxOperand {
  Axes shape{};
  DataType dtype = DataType::bf16;
  int64_t item_copies = 1;
  int64_t head_copies = 1;

  [[nodiscard]] SoftmaxShape kernel_shape() const { return {static_cast<int>(shape[2]), element_bytes(dtype)}; }
  /// Throws InputError, with the argument's name, unless the arguments fit.
  void check(const SoftmaxArguments& arguments) const;
  void check(const SoftmaxBackwardArguments& arguments) const;
};

struct SoftmaxRecords {
  SoftmaxOperand operand;
  std::vector<SoftmaxGroup> groups;  ///< The longest rows come first, so that they do not finish alone.
  std::vector<SoftmaxRow> rows;
  std::vector<u32> mask_ids;
  std::vector<unsigned char> masks;  ///< Equal ones are stored once.
};

SoftmaxRecords build_softmax_records(const Schedule& schedule, const Problem& problem);

}  // namespace ziggs
