#include "tools/common/command.hpp"

#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>

#include "tools/common/log.hpp"

namespace ziggs {
namespace {

int log_failure(const std::exception& error) {
  const Outcome outcome = failed_outcome(error);
  log_error(outcome.error);
  return static_cast<int>(outcome.status);
}

}  // namespace

Command Command::subcommand(const std::string& name, const std::string& summary) {
  app_->require_subcommand(0, 1);
  return {*app_->add_subcommand(name, summary), *chosen_};
}

void Command::section(const std::string& heading) { app_->option_defaults()->group(heading); }

void Command::epilogue(const std::string& text) { app_->footer(text); }

void Command::flag(const std::string& names, const std::string& help, std::function<void()> set) {
  app_->add_flag_callback(names, std::move(set), help)->disable_flag_override();
}

void Command::option(const std::string& names, const std::string& value_name, const std::string& help, Setter set) {
  const std::string long_name = names.substr(names.rfind("--"));
  const auto named_set = [long_name, set = std::move(set)](const std::string& value) {
    try {
      set(value);
    } catch (const InputError& error) {
      refuse(long_name, ": ", error.what());
    }
  };
  app_->add_option_function<std::string>(names, named_set, help)->type_name(value_name);
}

void Command::positional(const std::string& name, const std::string& help, std::filesystem::path& path) {
  const auto set = [&path](const std::string& value) { path = value; };
  app_->add_option_function<std::string>(name, set, help)->required()->type_name("");
}

void Command::positional(const std::string& name, const std::string& help, std::vector<std::filesystem::path>& paths) {
  const auto set = [&paths](const std::vector<std::string>& values) { paths.assign(values.begin(), values.end()); };
  app_->add_option_function<std::vector<std::string>>(name, set, help)->required()->type_name("");
}

void Command::action(Action run) {
  app_->callback([chosen = chosen_, run = std::move(run)] { *chosen = run; });
}

double parse_positive(std::string_view text) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value) || value <= 0) {
    refuse("'", text, "' is not a number above 0.");
  }
  return value;
}

int run_logged(const Command::Action& action) {
  try {
    return static_cast<int>(action());
  } catch (const std::exception& error) {
    return log_failure(error);
  }
}

int run_program(const std::string& name, const std::string& summary, int argc, char** argv,
                const std::function<void(Command&)>& define) {
  // A file-size limit then fails one write with a message, as a full disk does.
  std::signal(SIGXFSZ, SIG_IGN);
  CLI::App app(summary, name);
  try {
    app.set_version_flag("--version", name + " " ZIGGS_VERSION, "Print the version and exit");
    Command::Action chosen;
    Command program(app, chosen);
    define(program);
    app.parse(argc, argv);
    if (!chosen) throw CLI::RequiredError("A subcommand");
    return static_cast<int>(chosen());
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto subcommands = app.get_subcommands();
    const std::string command = subcommands.empty() ? name : name + " " + subcommands.front()->get_name();
    log_error(concat(error.what(), ". See '", command, " --help'."));
    return static_cast<int>(ExitStatus::bad_input);
  } catch (const std::exception& error) {
    return log_failure(error);
  }
}

}  // namespace ziggs
