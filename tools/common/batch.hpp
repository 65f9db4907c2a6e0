// The options and the reporting that both programs share. A main reads:
//
//   BatchOptions options;
//   Reporter reporter;
//   return run_program("ziggs-tune", "...", argc, argv, [&](Command& command) {
//     add_batch_options(command, options, "The GPU to tune for (default: the card that is there)");
//     reporter.add_options(command);
//     command.action([&] { return reporter.run(find_inputs(options.inputs, options.shard), concurrency, work); });
//   });
#pragma once

#include <string>
#include <vector>

#include "batch/options.hpp"
#include "batch/run.hpp"
#include "tools/common/command.hpp"

namespace ziggs {

/// A list of names, as the passes that they stand for.
std::vector<Operation> parse_operations(std::string_view list);

/// The options for the mask and the problem.
void add_pattern_options(Command& command, PatternOptions& options);

/// The inputs, `-o`, `--shard`, and the options for the mask, the problem and the target.
void add_batch_options(Command& command, BatchOptions& options, const std::string& gpu_help);

/// `--quiet` and `--threads`.
void add_run_options(Command& command);

/// Runs a batch with progress, logs each input's notes and errors, and prints its summary or its line of JSON.
class Reporter : private BatchObserver {
 public:
  /// `--json`, `--quiet` and `--threads`.
  void add_options(Command& command);

  ExitStatus run(const std::vector<Input>& inputs, Concurrency concurrency, const InputWork& work);

  /// Counts results in `reported`, and passes over as many as it has now: another process has shown those.
  void resume(size_t& reported);
  /// Whether the next result is one of those.
  [[nodiscard]] bool is_repeating() const { return repeats_ > 0; }

  /// Says in the line of progress how far the work on the one running input has come.
  void step(const std::string& detail) const;

 private:
  void started(const Input& input) override;
  void finished(const Input& input, const Outcome& outcome) override;

  bool json_ = false;
  size_t total_ = 0;
  size_t started_ = 0;
  size_t finished_ = 0;
  size_t failed_ = 0;
  size_t* reported_ = nullptr;
  size_t repeats_ = 0;
  std::string progress_;
};

}  // namespace ziggs
