#include "batch/compile.hpp"

#include "io/container.hpp"
#include "io/file.hpp"
#include "mask/stored.hpp"
#include "reorder/compile.hpp"
#include "report/summary.hpp"
#include "schedule/check.hpp"
#include "support/embedded.hpp"
#include "support/parallel.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

Outcome stale(const std::filesystem::path& path, std::string_view reason) {
  const std::string message =
      concat(path.string(), " is stale: ", reason, ". Compile again with --force in place of --check.");
  return {.status = ExitStatus::failure, .error = message, .fields = {{"status", "stale"}, {"error", message}}};
}

}  // namespace

Digest settings_digest(const BatchOptions& options, const Target& target) {
  ByteWriter settings;
  settings.put_string(ZIGGS_VERSION);
  settings.put(target.smem_bytes);
  settings.put(static_cast<uint64_t>(options.order));
  settings.put(options.seed);
  Digest result = digest(settings.bytes());
  for (const EmbeddedFile& table : table_files()) result = digest(table.contents, result);
  return options.table.size() == 0 ? result : digest(options.table.encode(), result);
}

/// One pattern on its way through `compile`.
struct BatchCompiler::Work {
  std::string name;
  std::filesystem::path path;  ///< Of the schedule.
  Pattern pattern;
  ScheduleFile wanted;  ///< With no programs.
  std::optional<ScheduleFile> existing;
  std::filesystem::path source;  ///< Of the pattern.
  Workload workload;

  [[nodiscard]] Compiled compile(const BatchOptions& options) const {
    return about_file(source, [&] {
      return compile_workload(workload, {.kind = options.order, .seed = options.seed, .table = &options.table});
    });
  }

  [[nodiscard]] bool same_mask() const { return existing && existing->mask == wanted.mask; }

  [[nodiscard]] Outcome report(const std::string& status, const StoredProgram& stored) const {
    const Figures figures =
        count_figures(pattern.mask, workload.mask_of(stored.program), pattern.cell_tokens, stored.program);
    const Receipt receipt = stored.receipt.value_or(Receipt{});
    Outcome outcome{.summary = concat(status, " ", path.string(), ": ", one_line_summary(stored.program, figures)),
                    .fields = {{"status", status}, {"schedule", path.string()}}};
    outcome.fields.append_range(json_fields(pattern.mask, pattern.cell_tokens, stored.program, figures));
    outcome.fields.emplace_back("table_hits", receipt.table_hits);
    outcome.fields.emplace_back("table_misses", receipt.table_misses);
    return outcome;
  }
};

BatchCompiler::BatchCompiler(const BatchOptions& options, CompileMode mode)
    : options_(&options),
      mode_(mode),
      target_(find_target(options.gpu.value_or(CompileOptions().gpu), options.smem_bytes)),
      settings_(settings_digest(options, target_)),
      output_(options.output) {}

Outcome BatchCompiler::compile(const Input& input, Operation operation) {
  ++attempted_;
  const Pattern pattern = load_pattern(input.path, options_->pattern);
  Work work{.name = input.name,
            .path = output_.schedule_path(input.name),
            .pattern = pattern,
            // In bare braces, GCC 16 would destroy this twice if a later initialiser throws.
            .wanted = ScheduleFile{.mask = encode_mask(pattern.mask), .cell_tokens = pattern.cell_tokens},
            .existing = output_.read(input.name),
            .source = input.path,
            .workload = about_file(input.path, [&] {
              return Workload(operation, pattern.mask, pattern.cell_tokens, pattern.problem, target_);
            })};
  const StoredProgram* stored =
      work.same_mask() ? find_program(*work.existing, operation, target_.name, work.workload.goal.problem) : nullptr;

  Outcome outcome;
  if (mode_ == CompileMode::check) {
    outcome = verify(work, stored);
  } else if (stored != nullptr && needs_no_compiling(*stored)) {
    outcome = keep(work, *stored);
  } else {
    outcome = replace(work);
  }
  outcome.notes.push_back(work.pattern.reading);
  ++succeeded_;
  return outcome;
}

void BatchCompiler::finish() {
  // An empty shard still leaves a directory to merge, but a run of nothing but bad input leaves no trace.
  if (mode_ != CompileMode::check && (succeeded_ > 0 || attempted_ == 0)) output_.write_table();
}

bool BatchCompiler::needs_no_compiling(const StoredProgram& stored) const {
  if (stored.program.source != Source::compiled) return true;
  return mode_ == CompileMode::update && output_.initial_table() && stored.receipt &&
         stored.receipt->settings == settings_;
}

Outcome BatchCompiler::keep(Work& work, const StoredProgram& stored) {
  const Program& program = stored.program;
  about_file(work.path, [&] { check_program(work.workload.mask_of(program), program); });
  const int smem_bytes = kernel_shape(program.operation, program.recipe.kernel, program.problem).smem_bytes();
  if (smem_bytes > target_.smem_bytes) {
    refuse(work.path.string(), " holds a tuned program that takes ", smem_bytes, " bytes of shared memory, which is ",
           "more than the budget of ", target_.smem_bytes, ". Compile into another directory, or delete that file.");
  }
  if (work.existing->cell_tokens != work.wanted.cell_tokens) output_.store(work.name, std::move(work.wanted));
  return work.report(program.source == Source::compiled ? "unchanged" : "kept", stored);
}

Outcome BatchCompiler::verify(const Work& work, const StoredProgram* stored) const {
  if (!work.existing) return stale(work.path, "it does not exist");
  if (!work.same_mask()) return stale(work.path, "it was made for another mask");
  if (work.existing->cell_tokens != work.wanted.cell_tokens) return stale(work.path, "its cells have another size");
  if (stored == nullptr) return stale(work.path, concat("it has no program for this problem on the ", target_.name));
  if (needs_no_compiling(*stored)) {
    about_file(work.path, [&] { check_program(work.workload.mask_of(stored->program), stored->program); });
  } else {
    const Compiled compiled = work.compile(*options_);
    if (compiled.program != stored->program) return stale(work.path, "these options give another program");
    if (!output_.initial_table()) return stale(output_.table_path(), "it does not exist");
    OrderTable table = *output_.initial_table();
    table.merge(compiled.orders);
    if (table.size() != output_.initial_table()->size())
      return stale(output_.table_path(), concat("it lacks orders of ", work.name));
  }
  return work.report("up-to-date", *stored);
}

Outcome BatchCompiler::replace(Work& work) {
  work.existing.reset();
  Compiled compiled = work.compile(*options_);
  const Receipt receipt{
      .settings = settings_, .table_hits = compiled.table_hits, .table_misses = compiled.table_misses};
  work.wanted.programs.push_back({std::move(compiled.program), receipt});
  // Both steps mostly compress, so they run side by side.
  Outcome outcome;
  parallel_for(2, [&](size_t step) {
    if (step == 0) outcome = work.report("compiled", work.wanted.programs.front());
    if (step == 1) output_.add_orders(compiled.orders);
  });
  outcome.warnings = output_.store(work.name, std::move(work.wanted)).warnings();
  return outcome;
}

}  // namespace ziggs
