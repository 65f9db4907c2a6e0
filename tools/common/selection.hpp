// The command line's options for a selection of blocks.
#pragma once

#include "tools/common/command.hpp"
#include "ziggs/select.hpp"

namespace ziggs {

void add_score(Command& command, BlockScore& score);
void add_selection_options(Command& command, SelectionOptions& options);

/// Throws InputError unless the options say how much to keep. `flag` names the command.
void check_budget(std::string_view flag, const SelectionOptions& options);

}  // namespace ziggs
