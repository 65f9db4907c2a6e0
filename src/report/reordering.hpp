// What reordering tokens does to a mask, for the terminal and the page.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ziggs/reorder.hpp"

namespace ziggs {

/// Pictures of `head` in the first batch item, as given and in each of the program's parts. Empty if it has none.
std::string parts_pictures(const Mask& given, const Program& program, int64_t head);

struct ReorderReport {
  Mask given;
  SharedOrder found;
};

/// For the problem and the GPU of the schedule's first attention program. Throws InputError if it has none.
ReorderReport report_reordering(const Schedule& schedule);

std::vector<std::string> reordering_lines(const ReorderReport& report);
std::string reordering_json(const std::string& name, const ReorderReport& report);
std::string reordering_section(const ReorderReport& report, int64_t head);

}  // namespace ziggs
