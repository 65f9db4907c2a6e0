#include "tools/common/batch.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>

#include "report/text.hpp"
#include "schedule/workload.hpp"
#include "support/names.hpp"
#include "support/parallel.hpp"
#include "target/target.hpp"
#include "tools/common/log.hpp"

namespace ziggs {
namespace {

using Text = const std::string&;

constexpr int max_threads = 4096;

void add_mask_options(Command& command, PatternOptions& options) {
  command.section("Reading the mask (NAME.json beside NAME.npy gives defaults)");
  command.option("--block", "N", "A cell of the mask covers N x N tokens (default: one token)",
                 [&](Text text) { options.block = parse_integer<int>(text, 1); });
  command.option("--tokens", "N[,M]", "The number of queries, and of keys if it differs", [&](std::string_view text) {
    const size_t comma = text.find(',');
    options.queries = parse_integer<int64_t>(text.substr(0, comma), 1);
    options.keys =
        comma == std::string_view::npos ? options.queries : parse_integer<int64_t>(text.substr(comma + 1), 1);
  });
  const auto set_causal = [&options](bool causal) {
    if (options.causal) refuse("--causal and --no-causal contradict each other. Give one.");
    options.causal = causal;
  };
  command.flag("--causal", "Also drop the keys after each query, token by token", [=] { set_causal(true); });
  command.flag("--no-causal", "Keep the blocks on the diagonal whole", [=] { set_causal(false); });
  command.option("--query-offset", "N", "The key position of the first query, where the lengths differ",
                 [&](Text text) { options.query_offset = parse_integer<int64_t>(text, INT64_MIN); });
  command.flag("--invert", "True means masked", [&] { options.invert = true; });
  command.option("--values", "keep|additive", "Keep where a value is set, or where it is 0", [&](Text text) {
    options.values = parse_choice<MaskValues>(text, std::array<std::string_view, 2>{"keep", "additive"});
  });
  command.option("--key", "NAME", "The array to read from an archive", [&](Text text) { options.key = text; });
}

void add_problem_options(Command& command, PatternOptions& options) {
  command.section("The problem");
  const auto add_size = [&](Text name, Text help, std::optional<int>& size) {
    command.option(name, "N", help, [&size](Text text) { size = parse_integer(text, 1); });
  };
  add_size("--batch", "Batch size (default: the mask's, or 1)", options.batch);
  add_size("--heads", "Query heads (default: the mask's, or 16)", options.heads);
  add_size("--kv-heads", "Key/value heads (default: as many as query heads)", options.kv_heads);
  add_size("--head-dim", "Width of queries and keys, or SDDMM's inner dim (default: 64)", options.head_dim);
  add_size("--value-dim", "Width of values, or a linear layer's tokens (default: the head dim)", options.value_dim);
  command.option("--dtype", "bf16|fp16|fp32", "The tensors' type (default: bf16)",
                 [&](Text text) { options.dtype = parse_choice<DataType>(text, dtype_names); });
}

void add_schedule_options(Command& command, BatchOptions& options, Text gpu_help) {
  command.section("The schedule");
  command.option("--op", "NAME[,NAME]", "attention (default), backward, sddmm, spmm, spmm-transposed or linear",
                 [&](Text text) { options.operations = parse_operations(text); });
  const std::string gpus = join(known_targets() | std::views::transform(&Target::name));
  command.option("--gpu", "NAME", concat(gpu_help, ": ", gpus), [&](Text text) { options.gpu = text; });
  command.option("--smem", "BYTES", "Shared memory that a thread block may use (default: all)",
                 [&](Text text) { options.smem_bytes = parse_integer(text, 1); });
  command.option("--order", "KIND", "unshared, row-major, greedy or learned (default: learned)",
                 [&](Text text) { options.order = parse_choice<OrderKind>(text, order_names); });
  command.option("--seed", "N", "The seed for learning (default: 0)",
                 [&](Text text) { options.seed = parse_integer<uint64_t>(text, 0); });
  command.option("--table", "FILE", "A .ztable to look orders up in, beside the one that is built in",
                 [&](Text text) { options.table = read_table(text); });
}

}  // namespace

std::vector<Operation> parse_operations(std::string_view list) {
  std::vector<Operation> operations;
  for (size_t begin = 0, end = 0; end != std::string_view::npos; begin = end + 1) {
    end = list.find(',', begin);
    for (const Operation pass : passes_of(parse_choice<Operation>(list.substr(begin, end - begin), operation_names))) {
      if (!std::ranges::contains(operations, pass)) operations.push_back(pass);
    }
  }
  return operations;
}

void add_pattern_options(Command& command, PatternOptions& options) {
  add_mask_options(command, options);
  add_problem_options(command, options);
}

void add_batch_options(Command& command, BatchOptions& options, Text gpu_help) {
  command.positional("PATTERN", "Masks (.npy, .npz, .mtx, .safetensors), generators (.json), or directories",
                     options.inputs);
  command.option("-o,--output", "DIR", "Where the results go (default: schedules)",
                 [&](Text text) { options.output = text; });
  command.option("--shard", "I/N", "Do only part I of N, counted from 0 or from 1",
                 [&](Text text) { options.shard = parse_shard(text); });
  add_pattern_options(command, options.pattern);
  add_schedule_options(command, options, gpu_help);
  command.section("Options");
}

void add_run_options(Command& command) {
  command.flag("-q,--quiet", "Log only warnings and errors", make_log_quiet);
  command.option("-j,--threads", "N", "The most threads to use (default: all cores)",
                 [](Text text) { set_thread_count(parse_integer(text, 1, max_threads)); });
}

void Reporter::add_options(Command& command) {
  command.flag("--json", "Print one JSON object a line, one for each pattern", [this] { json_ = true; });
  add_run_options(command);
}

ExitStatus Reporter::run(const std::vector<Input>& inputs, Concurrency concurrency, const InputWork& work) {
  total_ = inputs.size();
  started_ = finished_ = failed_ = 0;
  const bool all_shown = is_repeating() && repeats_ >= total_;
  const ExitStatus status = run_batch(inputs, concurrency, work, *this);
  show_progress("");
  if (all_shown) return status;
  if (total_ == 0) log_info("There is no pattern to work on here.");
  if (total_ > 1 && failed_ > 0) log_error(concat(failed_, " of ", counted(std::ssize(inputs), "pattern"), " failed."));
  if (total_ > 1 && failed_ == 0) log_info(concat(counted(std::ssize(inputs), "pattern"), " done."));
  return status;
}

void Reporter::resume(size_t& reported) {
  reported_ = &reported;
  repeats_ = reported;
}

void Reporter::step(Text detail) const { show_progress(concat(progress_, ": ", detail)); }

void Reporter::started(const Input& input) {
  progress_ = concat("[", ++started_, "/", total_, "] ", input.name);
  show_progress(progress_);
}

void Reporter::finished(const Input& input, const Outcome& outcome) {
  const std::string count = total_ > 1 ? concat("[", ++finished_, "/", total_, "] ") : "";
  if (outcome.status != ExitStatus::success) ++failed_;
  if (is_repeating()) {
    --repeats_;
    return;
  }
  if (reported_ != nullptr) ++*reported_;
  for (Text note : outcome.notes) log_info(concat(count, input.name, ": ", note));
  for (Text warning : outcome.warnings) log_warning(concat(input.name, ": ", warning));
  if (outcome.status != ExitStatus::success) log_error(outcome.error);
  if (json_) {
    print_line(json_line(input.name, outcome.fields));
  } else if (!outcome.summary.empty()) {
    print_line(concat(input.name, ": ", outcome.summary));
    for (Text line : outcome.details) print_line(line);
  }
}

}  // namespace ziggs
