#include "tools/operation_tuning.hpp"

#include <algorithm>

#include "support/names.hpp"
#include "tools/audit_command.hpp"
#include "tools/common/batch.hpp"
#include "tools/common/log.hpp"
#include "tools/common/selection.hpp"
#include "tools/weights_tuning.hpp"
#include "tune/card.hpp"
#include "tune/operations.hpp"

namespace ziggs {
namespace {

using Text = const std::string&;

constexpr std::array<std::string_view, 4> score_type_names{"bf16", "fp16", "fp32", "int8"};

/// What a command line asks for. Each command sets only its own.
struct ModeArguments {
  std::vector<std::filesystem::path> inputs;
  TuningOutput output;
  DecodeSizes decode;
  std::optional<int> value_dim;
  TopkSizes topk;
  SelectionSizes selection{{.heads = 32, .kv_heads = 8, .head_dim = 128}};
  PatternOptions pattern;
  std::vector<Operation> passes{Operation::attention};
};

struct Job {
  std::string name;
  std::function<Measurement(const Progress&)> measure;
};

ExitStatus run_jobs(const std::vector<Job>& jobs, std::string_view work, TuningOutput& output) {
  output.start(work);
  for (const Job& job : jobs) {
    const Measurement result = job.measure([&](Text detail) { show_progress(concat(job.name, ": ", detail)); });
    const Verdict& verdict = result.verdict;
    JsonFields fields{{"op", result.op},
                      {"microseconds", verdict.microseconds},
                      {"times_modelled_floor", verdict.microseconds / result.floor_us}};
    if (result.recall) fields.emplace_back("recall", *result.recall);
    if (result.choice) {
      store_choice(output.file(), *result.choice);
      fields.emplace_back("winner", verdict.name);
      fields.emplace_back("candidates", static_cast<int64_t>(verdict.candidates));
      if (verdict.default_us) fields.emplace_back("default_us", *verdict.default_us);
    }
    output.print(job.name, concat(result.op, ": ", summarise(result)), fields, verdict.failures);
  }
  return output.finish();
}

template <class Size>
void add_heads(Command& command, Size& heads, Size& kv_heads, int& head_dim) {
  add_size(command, "--heads", "Query heads (default: 32)", heads);
  add_size(command, "--kv-heads", "Key/value heads (default: 8)", kv_heads);
  add_size(command, "--head-dim", "Width of queries and keys (default: 128)", head_dim);
}

/// Hands `add` each input's name and two sides. Its refusals name the input.
void for_each_shape(const ModeArguments& arguments, std::string_view form,
                    const std::function<void(Text, int, int)>& add) {
  for (const std::filesystem::path& input : arguments.inputs) {
    const std::pair<int, int> sides = parse_shape(input.string(), form);
    about_file(input, [&] { add(input.string(), sides.first, sides.second); });
  }
}

ExitStatus run_decode(ModeArguments& arguments) {
  std::vector<Job> jobs;
  DecodeSizes& sizes = arguments.decode;
  sizes.problem.value_dim = arguments.value_dim.value_or(sizes.problem.head_dim);
  for_each_shape(arguments, "REQUESTSxTOKENS", [&](Text name, int requests, int tokens) {
    sizes.requests = requests;
    sizes.tokens = tokens;
    std::ignore = sizes.arguments();
    jobs.push_back({name, std::bind_front(tune_decode, sizes)});
    if (sizes.kept_pages) jobs.push_back({name, std::bind_front(time_page_selection, sizes)});
  });
  return run_jobs(jobs, "tuning decode", arguments.output);
}

void define_decode(Command& command, ModeArguments& arguments) {
  DecodeSizes& sizes = arguments.decode;
  command.positional("SHAPES", "Batches as REQUESTSxTOKENS", arguments.inputs);
  add_heads(command, sizes.heads, sizes.kv_heads, sizes.problem.head_dim);
  add_size(command, "--value-dim", "Width of values (default: the head dim)", arguments.value_dim);
  command.option("--dtype", "bf16|fp16", "The queries' type (default: bf16)", [&](Text text) {
    sizes.problem.dtype = parse_choice<DataType>(text, std::span(dtype_names).first(2));
  });
  command.flag("--fp8", "The pages are fp8, and not of the queries' type", [&] { sizes.problem.fp8_pages = true; });
  add_size(command, "--page", "Tokens in a page (default: 64)", sizes.page);
  add_size(command, "-k,--keep", "Pages that are selected for each key/value head (default: no selection)",
           sizes.kept_pages, 2);
  add_score(command, sizes.score);
  add_size(command, "--queries", "Queries of each request (default: 1)", sizes.queries);
  add_size(command, "--shortest", "The lengths fall evenly to so many tokens (default: all are equal)", sizes.shortest);
  arguments.output.add_options(command, "tuned.ztiles");
  command.epilogue("Example:\n  ziggs-tune --decode 1x131072 16x131072 --keep 205 --fp8");
  command.action([&] { return run_decode(arguments); });
}

ExitStatus run_dynamic(ModeArguments& arguments) {
  std::vector<Job> jobs;
  for (const Input& input : find_inputs(arguments.inputs)) {
    const Pattern pattern = load_pattern(input.path, arguments.pattern);
    const auto mask = about_file(input.path, [&] {
      for (const Operation pass : arguments.passes) check_problem(pass, pattern.problem, pattern.mask.shape());
      return std::make_shared<const SampleMask>(pattern, arguments.pattern.query_offset);
    });
    log_info(concat(input.name, ": ", pattern.reading));
    for (const Operation pass : arguments.passes) {
      jobs.push_back({input.name, [=](const Progress& progress) { return tune_dynamic(*mask, pass, progress); }});
    }
  }
  return run_jobs(jobs, "tuning for dynamic masks", arguments.output);
}

void define_dynamic(Command& command, ModeArguments& arguments) {
  command.positional("PATTERN", "Samples of the masks, as blocks or documents: files, generators or directories",
                     arguments.inputs);
  command.option("--op", "NAME[,NAME]", "attention (default) or backward", [&](Text text) {
    arguments.passes = parse_operations(text);
    if (!std::ranges::all_of(arguments.passes, is_attention))
      refuse("only attention and backward take a dynamic mask.");
  });
  arguments.output.add_options(command, "tuned.ztiles");
  add_pattern_options(command, arguments.pattern);
  command.epilogue(
      "Example:\n  ziggs-tune --dynamic sample.npy --block 64 --causal --head-dim 128 --op attention,backward");
  command.action([&] { return run_dynamic(arguments); });
}

ExitStatus run_topk(ModeArguments& arguments) {
  std::vector<Job> jobs;
  TopkSizes& sizes = arguments.topk;
  if (sizes.k == 0) refuse("--topk needs -k, the number of scores to keep in a row.");
  for_each_shape(arguments, "ROWSxCOLUMNS", [&](Text name, int rows, int columns) {
    sizes.rows = rows;
    sizes.columns = columns;
    std::ignore = sizes.arguments();
    jobs.push_back({name, std::bind_front(time_topk, sizes)});
  });
  return run_jobs(jobs, "timing top-k", arguments.output);
}

void define_topk(Command& command, ModeArguments& arguments) {
  TopkSizes& sizes = arguments.topk;
  command.positional("SHAPES", "Scores as ROWSxCOLUMNS", arguments.inputs);
  add_size(command, "-k,--keep", "Scores to keep in a row", sizes.k);
  command.option("--dtype", "bf16|fp16|fp32|int8", "The scores' type (default: fp32)",
                 [&](Text text) { sizes.dtype = parse_choice<ScoreType>(text, score_type_names); });
  command.flag("--unsorted", "Order the results by index, and not by score", [&] { sizes.sorted = false; });
  add_size(command, "--shortest", "The rows' lengths fall evenly to this (default: all are whole)", sizes.shortest);
  add_size(command, "--steps", "Stop the search early, and give the recall (default: exact)", sizes.steps, 0);
  arguments.output.add_options(command, {});
  command.epilogue("Example:\n  ziggs-tune --topk 4096x2048 64x131072 -k 128 --dtype bf16");
  command.action([&] { return run_topk(arguments); });
}

ExitStatus run_selection(ModeArguments& arguments) {
  std::vector<Job> jobs;
  SelectionSizes& sizes = arguments.selection;
  check_budget("--select", sizes.options);
  for_each_shape(arguments, "BATCHxTOKENS", [&](Text name, int batch, int tokens) {
    sizes.problem.batch = batch;
    sizes.tokens = tokens;
    std::ignore = sizes.arguments();
    jobs.push_back({name, std::bind_front(time_block_selection, sizes)});
  });
  return run_jobs(jobs, "timing selection", arguments.output);
}

void define_selection(Command& command, ModeArguments& arguments) {
  Problem& problem = arguments.selection.problem;
  command.positional("SHAPES", "Queries and keys as BATCHxTOKENS", arguments.inputs);
  add_heads(command, problem.heads, problem.kv_heads, problem.head_dim);
  command.option("--dtype", "bf16|fp16|fp32", "The tensors' type (default: bf16)",
                 [&](Text text) { problem.dtype = parse_choice<DataType>(text, dtype_names); });
  add_selection_options(command, arguments.selection.options);
  arguments.output.add_options(command, {});
  command.epilogue("Example:\n  ziggs-tune --select 1x32768 --keep 32 --causal");
  command.action([&] { return run_selection(arguments); });
}

struct Mode {
  const char* flag;
  const char* summary;
  void (*define)(Command&, ModeArguments&);
};

constexpr std::array modes{
    Mode{"--weights", "Finds the fastest tiles for packed weights, and times dense cuBLASLt beside them",
         [](Command& command, ModeArguments& arguments) { define_weights_tuning(command, arguments.output); }},
    Mode{"--decode", "Finds the fastest way to split decode's keys, and times the selection of pages", define_decode},
    Mode{"--dynamic", "Finds the fastest kernels for dynamic masks like the ones given", define_dynamic},
    Mode{"--topk", "Checks and times top-k", define_topk},
    Mode{"--select", "Checks and times the selection of blocks", define_selection},
    Mode{"--audit", "Says what a selection of blocks costs your own tensors against dense attention",
         [](Command& command, ModeArguments& /*arguments*/) { define_audit(command); }}};

}  // namespace

std::optional<int> run_operation_tuning(int argc, char** argv) {
  for (const Mode& mode : modes) {
    if (!std::ranges::contains(argv, argv + argc, std::string_view(mode.flag))) continue;
    ModeArguments arguments;
    return run_program("ziggs-tune", concat(mode.summary, ", on the card that is there."), argc, argv,
                       [&](Command& command) {
                         command.flag(mode.flag, "Do this, and not the tuning of schedules", [] {});
                         mode.define(command, arguments);
                       });
  }
  return std::nullopt;
}

void TuningOutput::add_options(Command& command, std::filesystem::path default_file) {
  file_ = std::move(default_file);
  if (!file_.empty()) {
    command.option("-o,--output", "FILE",
                   concat("The file that the results are added to (default: ", file_.string(), ")"), [this](Text text) {
                     if (text.empty()) refuse("the name is empty.");
                     file_ = text;
                   });
  }
  command.flag("--json", "Print one JSON object a line, one for each result", [this] { json_ = true; });
  add_run_options(command);
}

void TuningOutput::start(std::string_view work) {
  if (std::filesystem::exists(file_)) check_choices(file_);
  try {
    gpu_ = find_card().target.name;
  } catch (const Error& error) {
    fail(work, " needs a GPU, since only schedules are tuned by a model: ", error.what());
  }
}

void TuningOutput::print(Text name, Text detail, const JsonFields& fields,
                         std::span<const std::string> failures) const {
  for (Text failure : failures) log_warning(concat(name, ": ", failure));
  JsonFields all{{"gpu", gpu_}, {"source", "measured"}};
  all.insert(all.end(), fields.begin(), fields.end());
  print_line(json_ ? json_line(name, all) : concat(name, ", ", detail));
}

ExitStatus TuningOutput::finish() const {
  show_progress("");
  if (!file_.empty()) log_info(concat("wrote ", file_.string()));
  return ExitStatus::success;
}

std::pair<int, int> parse_shape(std::string_view text, std::string_view form) {
  const size_t cross = text.find('x');
  if (cross == std::string_view::npos) refuse("'", text, "' is not a shape. Give it as ", form, ".");
  return {parse_integer(text.substr(0, cross), 1), parse_integer(text.substr(cross + 1), 1)};
}

}  // namespace ziggs
