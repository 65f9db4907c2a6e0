#include "tune/batch.hpp"

#include "batch/compile.hpp"
#include "io/container.hpp"
#include "io/file.hpp"
#include "mask/stored.hpp"
#include "report/figures.hpp"
#include "report/text.hpp"
#include "schedule/check.hpp"
#include "support/text.hpp"
#include "tune/journal.hpp"
#include "tune/kernels.hpp"
#include "tune/report.hpp"
#include "tune/tune.hpp"
#include "ziggs/schedule.hpp"

namespace ziggs {
namespace {

RecordKey make_key(const ScheduleFile& file, const Program& purpose, const TuningSite& site, Digest settings) {
  RecordKey key = site.card ? RecordKey{site.target.name, site.card->compiler, site.card->kernel_source} : RecordKey{};
  ByteWriter pattern;
  const Problem& problem = purpose.problem;
  pattern.put(file.cell_tokens);
  for (const int field : {static_cast<int>(purpose.operation), problem.batch, problem.heads * problem.streamed_heads,
                          problem.kv_heads, problem.head_dim, problem.value_dim, static_cast<int>(problem.dtype)}) {
    pattern.put(field);
  }
  key.pattern = digest(file.mask, digest(pattern.bytes())).hex();
  key.settings = settings.hex();
  return key;
}

std::string journal_name(const RecordKey& key) {
  const std::string all =
      concat(key.card, " ", key.compiler, " ", key.kernel_source, " ", key.pattern, " ", key.settings);
  return concat(".", digest(all).hex(), ".ziggs-journal");
}

Yardsticks yardsticks_of(const Pattern& pattern, const Workload& workload, const Program& program) {
  const Figures figures = count_figures(workload.user_mask, workload.mask_of(program), pattern.cell_tokens, program);
  // A linear layer's mask is of its weights, and its tokens are the value dim.
  const int64_t item_tokens =
      program.operation == Operation::linear ? program.problem.value_dim : pattern.mask.shape().queries;
  return {item_tokens * program.problem.batch, figures.live_flop, goal_of(program).target.name, figures.floor_us,
          figures.dense_modelled_us};
}

}  // namespace

TuningSite choose_site(const std::optional<std::string>& gpu, int smem_bytes, const std::function<Card()>& find) {
  TuningSite site;
  try {
    site.card = find();
  } catch (const Error& error) {
    site.why_modelled = concat("no GPU can be used (", error.what(), ")");
  }
  const bool card_is_meant = site.card && (!gpu || *gpu == site.card->target.name);
  site.target =
      with_smem_budget(card_is_meant ? site.card->target : find_target(gpu.value_or(CompileOptions().gpu)), smem_bytes);
  if (site.card && site.card->target.name != site.target.name) {
    site.why_modelled = concat("the card here is the ", site.card->target.name);
    site.card.reset();
  }
  return site;
}

/// One pattern and operation on its way through `tune`.
struct BatchTuner::Work {
  const Input& input;
  const Pattern& pattern;
  std::shared_ptr<const Workload> workload;
  ScheduleFile wanted;  ///< With no programs.
  Program purpose;      ///< With no sheets.
  RecordKey key;
  OutputDirectory::Stored stored;
  bool resumed = false;
};

BatchTuner::BatchTuner(const BatchOptions& options, const TuneOptions& tuning, TuningSite site, Progress progress)
    : options_(&options),
      tuning_(tuning),
      site_(std::move(site)),
      progress_(std::move(progress)),
      settings_(settings_digest(options, site_.target)),
      output_(options.output) {}

Outcome BatchTuner::tune(const Input& input, Operation operation, bool again) {
  attempted_ = true;
  const Pattern pattern = load_pattern(input.path, options_->pattern);
  Work work{input, pattern};
  work.workload = about_file(input.path, [&] {
    return std::make_shared<const Workload>(operation, pattern.mask, pattern.cell_tokens, pattern.problem,
                                            site_.target);
  });
  work.wanted = {.mask = encode_mask(pattern.mask), .cell_tokens = pattern.cell_tokens};
  work.purpose = {.operation = operation, .problem = work.workload->goal.problem, .gpu = site_.target.name};
  work.key = make_key(work.wanted, work.purpose, site_, settings_);

  const std::optional<TuningRecord> standing = standing_record(work, tuning_.force && !again);
  TuningRecord record = standing ? *standing : search_and_store(work);
  record.name = input.name;
  Outcome outcome = tuning_outcome(record, tuning_.hourly_price);
  outcome.fields.emplace_back("status", standing ? "unchanged" : "tuned");
  outcome.fields.emplace_back("stored", !work.stored.outranked);
  std::ranges::copy(work.stored.warnings(), std::back_inserter(outcome.warnings));
  outcome.notes.push_back(pattern.reading);
  if (standing) outcome.notes.emplace_back("unchanged, so this is an earlier run's result. --force tunes it again.");
  if (work.resumed) outcome.notes.emplace_back("resumed a search that was stopped");
  if (work.stored.outranked) outcome.notes.emplace_back("kept the measured result that was there");
  if (tuning_.store_kernels) {
    progress_("compiling the kernels to store");
    const std::filesystem::path directory = output_.kernel_directory();
    const auto files = store_kernels(output_.read(input.name).value(), site_.target, directory);
    outcome.notes.push_back(concat("stored ", counted(std::ssize(files), "kernel"), " in ", directory.string()));
  }
  records_.push_back(std::move(record));
  return outcome;
}

void BatchTuner::finish() {
  // An empty shard still leaves a directory to merge, but a run of nothing but bad input leaves no trace.
  if (!attempted_ || std::filesystem::exists(options_->output)) output_.write_table();
}

/// The record that is there, if it has this key, had as much time, and describes the schedule's program.
std::optional<TuningRecord> BatchTuner::standing_record(const Work& work, bool forced) const {
  // Reading it first also stops a search whose result a damaged schedule would refuse.
  const std::optional<ScheduleFile> file = output_.read(work.input.name);
  if (forced || !output_.initial_table() || !file || file->mask != work.wanted.mask ||
      file->cell_tokens != work.wanted.cell_tokens) {
    return std::nullopt;
  }
  const Program& purpose = work.purpose;
  const StoredProgram* stored = find_program(*file, purpose.operation, purpose.gpu, purpose.problem);
  try {
    TuningRecord record = decode_record(read_file(output_.record_path(work.input.name, record_label(purpose))));
    const bool had_time = !record.cut_short_at_s || (tuning_.budget_s && *tuning_.budget_s <= *record.cut_short_at_s);
    if (record.key != work.key || !had_time || stored == nullptr || stored->program.source != record.result.source ||
        stored->program.microseconds != record.result.microseconds) {
      return std::nullopt;
    }
    check_program(work.workload->mask_of(stored->program), stored->program);
    return record;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

TuningRecord BatchTuner::search_and_store(Work& work) {
  std::optional<Journal> journal;
  if (site_.card) work.resumed = journal.emplace(options_->output / journal_name(work.key)).resumes();
  const SearchOptions search{.spent = tuning_.budget_s ? start_budget(*tuning_.budget_s) : nullptr,
                             .journal = journal ? &*journal : nullptr,
                             .worker = tuning_.worker};
  Tuned tuned = about_file(work.input.path, [&] {
    return ziggs::tune(*work.workload, {options_->order, options_->seed, &options_->table},
                       site_.card ? site_.card->set_up(work.workload) : nullptr, progress_, search);
  });

  TuningRecord record;
  record.name = work.input.name;
  record.result = work.purpose;
  record.result.source = tuned.program.source;
  record.result.microseconds = tuned.program.microseconds;
  record.version = ZIGGS_VERSION;
  record.key = work.key;
  if (tuned.cut_short) record.cut_short_at_s = tuning_.budget_s;
  record.yardsticks = yardsticks_of(work.pattern, *work.workload, tuned.program);
  record.winner = tuned.winner;
  record.candidates = std::move(tuned.candidates);

  output_.add_orders(tuned.orders);
  work.stored =
      output_.store(record.name, work.pattern.mask, work.pattern.cell_tokens, tuned.program, encode_record(record));
  if (journal) journal->discard();
  return record;
}

}  // namespace ziggs
