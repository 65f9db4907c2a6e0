#include "tune/worker.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "io/file.hpp"
#include "tune/interrupts.hpp"

namespace ziggs {
namespace {

sigset_t awaited_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  for (const int signal : stop_signals) {
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);
  }
  return signals;
}

}  // namespace

int supervise(const std::function<int(WorkerState&)>& work) {
  void* shared = ::mmap(nullptr, sizeof(WorkerState), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared == MAP_FAILED) fail("cannot share memory with a worker: ", last_error(), ".");
  WorkerState& state = *new (shared) WorkerState;
  // If it were ignored, a worker's status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  const sigset_t awaited = awaited_signals();
  sigset_t before;
  ::sigprocmask(SIG_BLOCK, &awaited, &before);
  std::fflush(nullptr);

  const pid_t supervisor = ::getpid();
  int status = 0;
  int stopped_by = 0;
  for (;; ++state.restarts) {
    state.on_card = false;
    const pid_t worker = ::fork();
    if (worker < 0) fail("cannot start a worker: ", last_error(), ".");
    if (worker == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      ::sigprocmask(SIG_SETMASK, &before, nullptr);
      const int result = ::getppid() == supervisor ? work(state) : EXIT_FAILURE;
      std::fflush(nullptr);
      std::_Exit(result);
    }
    while (::waitpid(worker, &status, WNOHANG) == 0) {
      if (const int signal = ::sigwaitinfo(&awaited, nullptr); signal > 0 && signal != SIGCHLD) {
        stopped_by = signal;
        ::kill(worker, signal);
      }
    }
    if (!state.on_card || stopped_by != 0) break;
  }
  ::munmap(shared, sizeof(WorkerState));
  ::sigprocmask(SIG_SETMASK, &before, nullptr);
  if (stopped_by == 0 && WIFEXITED(status)) return WEXITSTATUS(status);
  std::raise(stopped_by != 0 ? stopped_by : WTERMSIG(status));
  return EXIT_FAILURE;
}

}  // namespace ziggs
