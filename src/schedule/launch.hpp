#pragma once

#include <cstdint>
#include <vector>

#include "schedule/records.hpp"

namespace ziggs {

/// The records that tie a program to one batch on one GPU.
struct Launch {
  int blocks = 0;
  std::vector<Work> work;
  bool queued = false;  ///< A GPU should take the work's nodes in turn, and not follow their lists.
  std::vector<Merge> merges;
  uint32_t partials = 0;
};

Launch build_launch(const Records& records, const Program& program, const Workload& workload);

}  // namespace ziggs
