// The command line. This wrapper keeps CLI11, which is slow to compile, in one translation unit.
#pragma once

#include <charconv>
#include <concepts>
#include <filesystem>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "batch/run.hpp"
#include "support/text.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace ziggs {

/// A program or one of its subcommands. What the options write to must outlive `run_program`.
class Command {
 public:
  /// May throw InputError, whose message then follows the option's name.
  using Setter = std::function<void(const std::string&)>;
  using Action = std::function<ExitStatus()>;

  Command(CLI::App& app, Action& chosen) : app_(&app), chosen_(&chosen) {}

  Command subcommand(const std::string& name, const std::string& summary);
  /// The heading in `--help` for the options that follow.
  void section(const std::string& heading);
  /// Text after the options in `--help`.
  void epilogue(const std::string& text);

  /// `names` is such as "-o,--output".
  void flag(const std::string& names, const std::string& help, std::function<void()> set);
  void option(const std::string& names, const std::string& value_name, const std::string& help, Setter set);
  /// One required path, or at least one.
  void positional(const std::string& name, const std::string& help, std::filesystem::path& path);
  void positional(const std::string& name, const std::string& help, std::vector<std::filesystem::path>& paths);

  /// What runs if this command is chosen.
  void action(Action run);

 private:
  CLI::App* app_;
  Action* chosen_;
};

/// Logs any exception, and returns the exit status.
int run_logged(const Command::Action& action);

/// Parses the arguments as `define` describes them, with `--help` and `--version`, and runs the chosen action.
/// Logs any exception, and returns the exit status.
int run_program(const std::string& name, const std::string& summary, int argc, char** argv,
                const std::function<void(Command&)>& define);

template <std::integral T>
T parse_integer(std::string_view text, T least, T most = std::numeric_limits<T>::max()) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    refuse("'", text, "' is not a whole number from ", least, " to ", most, ".");
  }
  return value;
}

/// An option for a count, which may be optional.
template <class Size>
void add_size(Command& command, const std::string& names, const std::string& help, Size& size, int least = 1) {
  constexpr int most = 1 << 24;
  command.option(names, "N", help,
                 [&size, least](const std::string& text) { size = parse_integer(text, least, most); });
}

double parse_positive(std::string_view text);

/// `names` is in the enumerators' order.
template <class Enum>
Enum parse_choice(std::string_view text, std::span<const std::string_view> names) {
  if (const auto found = find_named<Enum>(names, text)) return *found;
  refuse("'", text, "' is not supported. This release has: ", join(names), ".");
}

}  // namespace ziggs
