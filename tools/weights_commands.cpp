#include "tools/weights_commands.hpp"

#include <sstream>

#include "report/text.hpp"
#include "tools/common/batch.hpp"
#include "tools/common/log.hpp"
#include "weights/checkpoint.hpp"
#include "weights/layout.hpp"

namespace ziggs {
namespace {

namespace fs = std::filesystem;
using Text = const std::string&;

std::vector<std::string> split_at_commas(Text list) {
  std::vector<std::string> items;
  std::istringstream stream(list + ",");
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

void check_output(const fs::path& output, const std::vector<fs::path>& inputs, Text example) {
  if (output.empty()) refuse("-o FILE is needed, such as -o ", example, ".");
  for (const fs::path& input : inputs) {
    std::error_code ignored;
    if (fs::equivalent(output, input, ignored)) refuse("-o names the input ", input.string(), ". Choose another name.");
  }
}

void show_tensor(Text name, size_t index, size_t count) {
  show_progress(concat("[", index + 1, "/", count, "] ", name));
}

std::string json_of(const TensorOutcome& outcome) {
  if (!outcome.packed) return json_line(outcome.name, {{"status", "copied"}});
  return json_line(outcome.name, {{"status", "packed"},
                                  {"rows", outcome.packed->rows},
                                  {"columns", outcome.packed->columns},
                                  {"pattern", pattern_name(outcome.packed->group)},
                                  {"dtype", name_of(outcome.packed->type)},
                                  {"pruned", outcome.loss.pruned},
                                  {"pruning_error", outcome.loss.pruning_error},
                                  {"rounding_error", outcome.loss.rounding_error}});
}

std::string summary_of(const TensorOutcome& outcome) {
  const auto& [pruned, pruning_error, rounding_error] = outcome.loss;
  std::string line = concat(outcome.name, ": ", outcome.shape[0], " x ", outcome.shape[1], ", ");
  if (!outcome.packed) return line + "copied";
  line += concat(pattern_name(outcome.packed->group), " in ", name_of(outcome.packed->type));
  if (pruned > 0) line += concat(", ", counted(pruned, "weight"), " pruned (error ", format_number(pruning_error), ")");
  if (rounding_error > 0) line += concat(", rounded (error ", format_number(rounding_error), ")");
  return pruned == 0 && rounding_error == 0 ? line + ", no loss" : line;
}

ExitStatus run_pack(const WeightsArguments& arguments) {
  check_output(arguments.output, arguments.inputs, "model.zweights");
  // A wildcard after a bare -o would make a shard of the checkpoint the output.
  if (arguments.output.extension() != ".zweights") {
    refuse("-o names ", arguments.output.string(), ", but the name must end in .zweights.");
  }
  const std::vector<TensorOutcome> outcomes =
      pack_checkpoint(arguments.inputs, arguments.output, arguments.options, arguments.filter, show_tensor);
  show_progress("");
  int64_t packed = 0;
  for (const TensorOutcome& outcome : outcomes) {
    packed += outcome.packed ? 1 : 0;
    if (arguments.json || outcome.shape.size() == 2)
      print_line(arguments.json ? json_of(outcome) : summary_of(outcome));
  }
  log_info(concat("wrote ", arguments.output.string(), ": ", counted(packed, "tensor"), " packed and ",
                  std::ssize(outcomes) - packed, " copied, in ", format_bytes(fs::file_size(arguments.output))));
  return ExitStatus::success;
}

ExitStatus run_unpack(const WeightsArguments& arguments) {
  check_output(arguments.output, {arguments.packed}, "model.safetensors");
  const size_t count = unpack_checkpoint(arguments.packed, arguments.output, show_tensor);
  show_progress("");
  log_info(concat("wrote ", arguments.output.string(), ": ", counted(count, "tensor")));
  return ExitStatus::success;
}

void define_pack(Command command, WeightsArguments& arguments) {
  command.positional("WEIGHTS", "The .safetensors, .npy or .npz files of one model", arguments.inputs);
  command.option("-o,--output", "FILE", "The .zweights file to write (required)",
                 [&](Text text) { arguments.output = text; });
  command.option("--pattern", "Z:L", "At most Z non-zeros in each L inputs: 2:4, 4:6 ... 14:16 (default: 6:8)",
                 [&](Text text) { arguments.options.group = parse_group(text); });
  command.flag("--prune", "Drop the smallest weights of a group that has too many, and report the error",
               [&] { arguments.options.prune = true; });
  command.option("--dtype", "TYPE", "Convert to bf16, fp16, fp32, int8 or fp8, and report the error (default: keep)",
                 [&](Text text) { arguments.options.type = parse_weight_type(text); });
  command.option("--include", "GLOB[,GLOB]", "The matrices to pack (default: all but embeddings, heads and the like)",
                 [&](Text text) { arguments.filter.include = split_at_commas(text); });
  command.option("--exclude", "GLOB[,GLOB]", "Matrices to copy instead",
                 [&](Text text) { arguments.filter.exclude = split_at_commas(text); });
  command.flag("--json", "Print one JSON object a line, one for each tensor", [&] { arguments.json = true; });
  add_run_options(command);
  command.epilogue(
      "Examples:\n"
      "  ziggs-sched pack weight.npy --pattern 6:8 -o weight.zweights\n"
      "  ziggs-sched pack model-*.safetensors --prune --dtype int8 -o model.zweights\n"
      "The rewrite is from SlideSparse (arXiv 2603.05232).");
  command.action([&] { return run_pack(arguments); });
}

void define_unpack(Command command, WeightsArguments& arguments) {
  command.positional("PACKED", "A .zweights file", arguments.packed);
  command.option("-o,--output", "FILE", "The .safetensors or .npy file to write (required)",
                 [&](Text text) { arguments.output = text; });
  add_run_options(command);
  command.action([&] { return run_unpack(arguments); });
}

}  // namespace

void define_weights_commands(Command& program, WeightsArguments& arguments) {
  define_pack(program.subcommand("pack", "Rewrite (2N-2):2N sparse weights as 2:4"), arguments);
  define_unpack(program.subcommand("unpack", "Rebuild the dense tensors of packed weights"), arguments);
}

}  // namespace ziggs
