#include <filesystem>

#include "batch/compile.hpp"
#include "batch/merge.hpp"
#include "io/file.hpp"
#include "mask/stored.hpp"
#include "report/page.hpp"
#include "report/summary.hpp"
#include "schedule/check.hpp"
#include "schedule/workload.hpp"
#include "tools/common/batch.hpp"
#include "tools/common/log.hpp"
#include "tools/weights_commands.hpp"

namespace ziggs {
namespace {

namespace fs = std::filesystem;
using Text = const std::string&;

/// What the command line sets. Each subcommand uses its own few.
struct Arguments {
  BatchOptions batch;
  Reporter reporter;
  CompileMode mode = CompileMode::update;
  fs::path schedule;
  fs::path output;
  int64_t head = 0;
  bool json = false;
  bool shared_order = false;
  WeightsArguments weights;
};

void add_output_file(Command& command, Arguments& arguments, Text help) {
  command.positional("SCHEDULE", "A .zsched file", arguments.schedule);
  command.option("-o,--output", "FILE", help, [&](Text text) { arguments.output = text; });
}

void refuse_to_overwrite_results(const Arguments& arguments) {
  std::error_code ignored;
  if (is_output_file(arguments.output) || fs::equivalent(arguments.output, arguments.schedule, ignored)) {
    refuse("-o names ", arguments.output.string(), ", which would replace a schedule or a table. Choose another name.");
  }
}

ExitStatus run_compile(Arguments& arguments) {
  const BatchOptions& options = arguments.batch;
  BatchCompiler compiler(options, arguments.mode);
  const std::vector<Input> inputs = find_inputs(options.inputs, options.shard);
  ExitStatus status = ExitStatus::success;
  for (const Operation operation : options.operations) {
    status = std::max(status, arguments.reporter.run(inputs, Concurrency::parallel, [&](const Input& input) {
      return compiler.compile(input, operation);
    }));
  }
  compiler.finish();
  return status;
}

ExitStatus run_export(const Arguments& arguments) {
  if (arguments.output.empty()) refuse("export needs -o FILE, such as -o mask.npy.");
  refuse_to_overwrite_results(arguments);
  const Schedule schedule = load_schedule(arguments.schedule);
  if (schedule.programs.empty()) refuse(arguments.schedule.string(), ": there is no program to replay.");
  const Program& program = schedule.programs.front();
  const Mask held = held_rows_mask(program, schedule.mask);
  // A program that holds the keys replays another arrangement of the mask, which loading has compared with it.
  export_mask(held == schedule.mask ? replay_mask(held, program) : schedule.mask, schedule.cell_tokens,
              arguments.output);
  log_info(concat("wrote ", arguments.output.string(), ": ", describe_mask(schedule)));
  return ExitStatus::success;
}

ExitStatus run_show(const Arguments& arguments) {
  refuse_to_overwrite_results(arguments);
  const Schedule schedule = load_schedule(arguments.schedule);
  const std::string name = arguments.schedule.stem().string();
  std::optional<ReorderReport> reordered;
  if (arguments.shared_order) reordered = report_reordering(schedule);
  if (!arguments.output.empty()) write_file(arguments.output, html_page(name, schedule, arguments.head, reordered));
  for (Text line : arguments.json ? json_lines(name, schedule) : summary_lines(name, schedule)) print_line(line);
  if (reordered) {
    for (Text line : arguments.json ? std::vector{reordering_json(name, *reordered)} : reordering_lines(*reordered))
      print_line(line);
  }
  log_info(arguments.output.empty() ? "For pictures, add -o FILE.html." : concat("wrote ", arguments.output.string()));
  return ExitStatus::success;
}

ExitStatus run_merge(Arguments& arguments) {
  BatchMerger merger(arguments.batch.inputs, arguments.batch.output);
  const ExitStatus status = arguments.reporter.run(merger.inputs(), Concurrency::parallel,
                                                   [&](const Input& input) { return merger.merge(input); });
  merger.finish();
  return status;
}

void define_compile(Command command, Arguments& arguments) {
  add_batch_options(command, arguments.batch, "The GPU to compile for (default: h100)");
  arguments.reporter.add_options(command);
  const auto set_mode = [&arguments](CompileMode mode) {
    if (arguments.mode != CompileMode::update) refuse("--check and --force contradict each other. Give one.");
    arguments.mode = mode;
  };
  command.flag("--check", "Write nothing, and fail if an output is missing or stale",
               [=] { set_mode(CompileMode::check); });
  command.flag("--force", "Compile unchanged patterns too", [=] { set_mode(CompileMode::force); });
  command.epilogue(
      "Examples:\n"
      "  ziggs-sched compile mask.npy --block 64 --causal\n"
      "  ziggs-sched compile patterns/ -o out --gpu a100");
  command.action([&] { return run_compile(arguments); });
}

void define_export(Command command, Arguments& arguments) {
  add_output_file(command, arguments, "The .npy file to write (required)");
  command.action([&] { return run_export(arguments); });
}

void define_show(Command command, Arguments& arguments) {
  add_output_file(command, arguments, "Also write a page of pictures to this .html file");
  command.option("--head", "N", "The head that the pictures show (default: 0)",
                 [&](Text text) { arguments.head = parse_integer(text, 0); });
  command.flag("--json", "Print one JSON object a line, one for each program", [&] { arguments.json = true; });
  command.flag("--shared-order", "Also seek one order of the tokens that fills the tiles, for a model to apply once",
               [&] { arguments.shared_order = true; });
  command.action([&] { return run_show(arguments); });
}

void define_merge(Command command, Arguments& arguments) {
  command.positional("DIR", "The output directories of compile or ziggs-tune", arguments.batch.inputs);
  command.option("-o,--output", "DIR", "The directory to merge into (default: schedules)",
                 [&](Text text) { arguments.batch.output = text; });
  arguments.reporter.add_options(command);
  command.action([&] { return run_merge(arguments); });
}

void define(Command& program, Arguments& arguments) {
  define_compile(program.subcommand("compile", "Compile masks into schedules. Needs no GPU"), arguments);
  define_export(program.subcommand("export", "Rebuild the mask by replaying a schedule"), arguments);
  define_show(program.subcommand("show", "Summarise a schedule, and draw it"), arguments);
  define_merge(program.subcommand("merge", "Merge the output directories of shards"), arguments);
  define_weights_commands(program, arguments.weights);
  program.epilogue("Exit status: 0 for success, 1 for a failure at run time, 2 for bad usage or bad input.");
}

}  // namespace
}  // namespace ziggs

int main(int argc, char** argv) {
  ziggs::Arguments arguments;
  return ziggs::run_program("ziggs-sched", "Compiles sparse attention masks into schedules for the Ziggs kernels.",
                            argc, argv, [&](ziggs::Command& program) { ziggs::define(program, arguments); });
}
