#include <algorithm>

#include "io/file.hpp"
#include "tools/common/batch.hpp"
#include "tools/common/log.hpp"
#include "tools/operation_tuning.hpp"
#include "tune/batch.hpp"
#include "tune/page.hpp"
#include "tune/replay.hpp"
#include "tune/report.hpp"

namespace ziggs {
namespace {

using Text = const std::string&;

struct Arguments {
  BatchOptions batch;
  TuneOptions tuning;
  Reporter reporter;
  std::filesystem::path page;
  bool replay = false;
};

void write_page(const Arguments& arguments, std::span<const TuningRecord> records) {
  if (arguments.page.empty() || records.empty()) return;
  write_file(arguments.page, tuning_page(records, arguments.tuning.hourly_price));
  log_info(concat("wrote ", arguments.page.string()));
}

ExitStatus tune_all(Arguments& arguments, WorkerState& worker) {
  const BatchOptions& options = arguments.batch;
  const TuningSite site = choose_site(options.gpu, options.smem_bytes, find_card);
  if (worker.restarts > 0) {
    if (!site.card) fail("a candidate faulted or hung, and now ", site.why_modelled, ".");
    log_warning("a candidate faulted or hung, so the search goes on in a new process.");
  }
  arguments.tuning.worker = &worker;
  arguments.reporter.resume(worker.reported);
  const std::vector<Input> inputs = find_inputs(options.inputs, options.shard);
  BatchTuner tuner(options, arguments.tuning, site, [&](Text detail) { arguments.reporter.step(detail); });
  if (!site.card) {
    log_warning(concat("ranking by the cost model for the ", site.target.name, ", since ", site.why_modelled, "."));
  }
  ExitStatus status = ExitStatus::success;
  for (const Operation operation : options.operations) {
    const auto tune = [&](const Input& input) {
      return tuner.tune(input, operation, arguments.reporter.is_repeating());
    };
    // Patterns that shared the card would disturb each other's times.
    status = std::max(status, arguments.reporter.run(inputs, Concurrency::one_at_a_time, tune));
  }
  tuner.finish();
  write_page(arguments, tuner.records());
  return status;
}

ExitStatus tune_in_workers(Arguments& arguments) {
  return static_cast<ExitStatus>(
      supervise([&](WorkerState& worker) { return run_logged([&] { return tune_all(arguments, worker); }); }));
}

ExitStatus replay_all(Arguments& arguments) {
  const TuneOptions& tuning = arguments.tuning;
  if (arguments.batch.gpu || tuning.budget_s || tuning.force || tuning.store_kernels) {
    refuse("--replay takes the card and the times from each record, and stores nothing. Leave out --gpu, --budget, ",
           "--force and --kernels.");
  }
  std::vector<TuningRecord> records;
  const auto replay = [&](const Input& input) {
    records.push_back(replay_search(decode_record(read_file(input.path))));
    return tuning_outcome(records.back(), tuning.hourly_price);
  };
  const ExitStatus status =
      arguments.reporter.run(find_records(arguments.batch.inputs), Concurrency::one_at_a_time, replay);
  write_page(arguments, records);
  return status;
}

void define(Command& command, Arguments& arguments) {
  TuneOptions& tuning = arguments.tuning;
  add_batch_options(command, arguments.batch, "The GPU to tune for (default: the card that is there)");
  command.option("--budget", "SECONDS", "The time to spend on each pattern and operation (default: no limit)",
                 [&](Text text) { tuning.budget_s = parse_positive(text); });
  command.flag("--force", "Tune unchanged patterns too", [&] { tuning.force = true; });
  command.flag("--kernels", "Store the compiled kernels in DIR/kernels, to run without NVRTC",
               [&] { tuning.store_kernels = true; });
  command.option("--report", "FILE.html", "Also write the report as a page with plots", [&](Text text) {
    if (!text.ends_with(".html")) refuse("'", text, "' does not end in .html.");
    arguments.page = text;
  });
  command.option("--price", "AMOUNT", "What the GPU costs an hour, for the cost of a million tokens",
                 [&](Text text) { tuning.hourly_price = parse_positive(text); });
  command.flag("--replay", "Take .tune.json records in place of patterns, and search their samples again",
               [&] { arguments.replay = true; });
  arguments.reporter.add_options(command);
  command.epilogue(
      "Examples:\n"
      "  ziggs-tune patterns/ -o out --budget 10 --report out.html --price 2.50\n"
      "  ziggs-tune mask.npy --block 64 --gpu a100 --kernels\n"
      "  ziggs-tune --replay out/\n"
      "\n"
      "Operations with no schedule each have a flag, and a --help of their own:\n"
      "  ziggs-tune --weights model.zweights\n"
      "  ziggs-tune --decode 16x131072 --keep 205\n"
      "  ziggs-tune --dynamic sample.npy --block 64\n"
      "  ziggs-tune --topk 4096x2048 -k 128\n"
      "  ziggs-tune --select 1x32768 --keep 32\n"
      "  ziggs-tune --audit layer.safetensors --keep 16 --causal");
  command.action([&] { return arguments.replay ? replay_all(arguments) : tune_in_workers(arguments); });
}

}  // namespace
}  // namespace ziggs

int main(int argc, char** argv) {
  if (const std::optional<int> status = ziggs::run_operation_tuning(argc, argv)) return *status;
  ziggs::Arguments arguments;
  return ziggs::run_program("ziggs-tune", "Finds the fastest schedule and kernel for each pattern.", argc, argv,
                            [&](ziggs::Command& command) { ziggs::define(command, arguments); });
}
