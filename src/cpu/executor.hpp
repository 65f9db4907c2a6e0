#pragma once

#include <memory>

#include "cpu/operands.hpp"
#include "schedule/launch.hpp"

namespace ziggs {

/// Runs a program on tensors in host memory, by replaying the very records that the goal's GPU would follow.
class CpuProgram {
 public:
  CpuProgram(std::shared_ptr<const Workload> workload, const Program& program);

  /// Throws InputError if the operands do not fit. A run does this too.
  void check(const Operands& operands) const;
  void run(const Operands& operands) const;

 private:
  std::shared_ptr<const Workload> workload_;
  Records records_;
  Launch launch_;
};

}  // namespace ziggs
