// A kernel that faults or hangs spoils the card for the rest of its process. So the tuner runs in a worker process, and
// a new one goes on from the journal.
#pragma once

#include <cstddef>
#include <functional>

namespace ziggs {

/// What outlives a worker.
struct WorkerState {
  bool on_card = false;  ///< Whether a candidate has its turn. Only a worker that ends then is replaced.
  int restarts = 0;
  size_t reported = 0;  ///< How many results the user has seen.
};

/// Runs `work` in a worker, and returns its exit status, or ends by the signal that ended it. SIGINT, SIGTERM and
/// SIGHUP are passed on. `work` must not throw. Call it before the driver is loaded or any thread starts.
int supervise(const std::function<int(WorkerState&)>& work);

}  // namespace ziggs
