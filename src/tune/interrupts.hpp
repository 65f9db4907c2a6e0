#pragma once

#include <array>
#include <csignal>

namespace ziggs {

inline constexpr std::array stop_signals{SIGINT, SIGTERM, SIGHUP};

/// While it lives, SIGINT, SIGTERM and SIGHUP wait, and take effect when it ends. If that is not within ten seconds of
/// the signal, or within `limit_s` of its start unless that is 0, SIGALRM ends the process. Only one may live at a
/// time.
class DeferredInterrupts {
 public:
  explicit DeferredInterrupts(unsigned limit_s);
  DeferredInterrupts(const DeferredInterrupts&) = delete;
  DeferredInterrupts& operator=(const DeferredInterrupts&) = delete;
  ~DeferredInterrupts();

 private:
  std::array<struct sigaction, stop_signals.size()> before_{};
};

}  // namespace ziggs
