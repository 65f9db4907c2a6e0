#pragma once

namespace ziggs {

/// `ziggs-tune --weights`, which has options of its own. Returns the exit status.
int run_weights_tuning(int argc, char** argv);

}  // namespace ziggs
