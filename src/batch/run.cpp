#include "batch/run.hpp"

#include <algorithm>
#include <mutex>
#include <new>
#include <optional>

#include "support/parallel.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

void refuse_namesakes(const Input& input) {
  if (input.namesakes.empty()) return;
  std::string files = input.path.string();
  for (const auto& other : input.namesakes) files += " and " + other.string();
  refuse(files, " have the same name, '", input.name, "', so their outputs would overwrite each other. Rename one, or ",
         "keep them in different subdirectories of the directory that you give.");
}

Outcome attempt(const Input& input, const InputWork& work) {
  try {
    refuse_namesakes(input);
    return work(input);
  } catch (const std::exception& error) {
    Outcome outcome = failed_outcome(error);
    const std::string path = input.path.string();
    if (!outcome.error.contains(path)) outcome.error = path + ": " + outcome.error;
    return outcome;
  }
}

}  // namespace

Outcome failed_outcome(const std::exception& error) {
  const bool bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
  const bool no_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  const std::string message = no_memory ? "there is not enough memory." : error.what();
  return {.status = bad_input ? ExitStatus::bad_input : ExitStatus::failure,
          .error = message,
          .fields = {{"status", "failed"}, {"error", message}}};
}

ExitStatus run_batch(const std::vector<Input>& inputs, Concurrency concurrency, const InputWork& work,
                     BatchObserver& observer) {
  std::mutex mutex;
  std::vector<std::optional<Outcome>> outcomes(inputs.size());
  size_t reported = 0;
  ExitStatus status = ExitStatus::success;
  const auto run = [&](size_t index) {
    std::unique_lock lock(mutex);
    observer.started(inputs[index]);
    lock.unlock();
    Outcome outcome = attempt(inputs[index], work);
    lock.lock();
    status = std::max(status, outcome.status);
    outcomes[index] = std::move(outcome);
    for (; reported < inputs.size() && outcomes[reported]; ++reported) {
      observer.finished(inputs[reported], *outcomes[reported]);
    }
  };
  if (concurrency == Concurrency::parallel) {
    parallel_for(inputs.size(), run);
  } else {
    for (size_t index = 0; index < inputs.size(); ++index) run(index);
  }
  return status;
}

}  // namespace ziggs
