#include "tune/interrupts.hpp"

#include <unistd.h>

#include <atomic>

namespace ziggs {
namespace {

constexpr unsigned patience_s = 10;

std::atomic<int> pending_signal = 0;

void note_signal(int signal) {
  if (pending_signal.exchange(signal) == 0) ::alarm(patience_s);
}

}  // namespace

// Blocking the signals would not do: the driver's threads would take them.
DeferredInterrupts::DeferredInterrupts(unsigned limit_s) {
  ::alarm(limit_s);
  struct sigaction action {};
  action.sa_handler = note_signal;
  action.sa_flags = SA_RESTART;
  for (size_t at = 0; at < stop_signals.size(); ++at) {
    ::sigaction(stop_signals[at], nullptr, &before_[at]);
    if (before_[at].sa_handler != SIG_IGN) ::sigaction(stop_signals[at], &action, nullptr);
  }
}

DeferredInterrupts::~DeferredInterrupts() {
  for (size_t at = 0; at < stop_signals.size(); ++at) ::sigaction(stop_signals[at], &before_[at], nullptr);
  ::alarm(0);
  if (const int signal = pending_signal.exchange(0); signal != 0) std::raise(signal);
}

}  // namespace ziggs
