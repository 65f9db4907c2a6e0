// `ziggs-tune` for the operations that have no schedule. Each has a flag, and options of its own.
#pragma once

#include <optional>

#include "report/json.hpp"
#include "tools/common/command.hpp"

namespace ziggs {

/// If the arguments have one of those flags, runs the whole program and returns its exit status.
std::optional<int> run_operation_tuning(int argc, char** argv);

/// What those commands share: the file of choices, the need for a card, and how a result is printed.
class TuningOutput {
 public:
  /// `-o`, unless there is no default file; and `--json`, `--quiet` and `--threads`.
  void add_options(Command& command, std::filesystem::path default_file);

  /// Call it once the input is known to be good. Throws if the file is of another kind, or there is no card.
  void start(std::string_view work);
  [[nodiscard]] const std::filesystem::path& file() const { return file_; }
  /// `detail` follows the name in the text, and `fields` follow the name, the card and the source in JSON.
  void print(const std::string& name, const std::string& detail, const JsonFields& fields,
             std::span<const std::string> failures) const;
  [[nodiscard]] ExitStatus finish() const;

 private:
  std::filesystem::path file_;
  bool json_ = false;
  std::string gpu_;
};

/// Such as "16x131072". `form` names the two sides for a message.
std::pair<int, int> parse_shape(std::string_view text, std::string_view form);

}  // namespace ziggs
