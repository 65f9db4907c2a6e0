// `ziggs-tune --audit`: what a selection costs the tensors in a file.
#pragma once

#include "tools/common/command.hpp"

namespace ziggs {

void define_audit(Command& command);

}  // namespace ziggs
