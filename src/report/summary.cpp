#include "report/summary.hpp"

#include "report/text.hpp"
#include "schedule/workload.hpp"
#include "support/names.hpp"
#include "support/text.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

std::string times(double ratio) { return format_number(ratio) + " times"; }

std::string describe_traffic(const Traffic& traffic) {
  if (traffic.loaded_bytes == 0) return format_bytes(0);
  const double saving = static_cast<double>(traffic.unshared_bytes) / static_cast<double>(traffic.loaded_bytes);
  return concat(format_bytes(traffic.loaded_bytes), ", where unshared blocks would take ", times(saving), " as much");
}

std::string describe_kernel(const Program& program) {
  const KernelConfig& kernel = program.recipe.kernel;
  return concat(name_of(kernel.engine), " engine, ", counted(kernel.consumers, "consumer"), " of ", kernel.rows,
                " rows, ", counted(kernel.slots, "slot"), " of ", kernel.keys, " keys, ",
                format_bytes(kernel_shape(program.operation, kernel, program.problem).smem_bytes()),
                " of shared memory");
}

}  // namespace

std::string describe_mask(const Schedule& schedule) {
  const MaskShape& shape = schedule.mask.shape();
  const double pairs = static_cast<double>(shape.planes() * shape.queries) * static_cast<double>(shape.keys);
  const int64_t live = schedule.mask.live_pairs();
  return concat(shape.batch > 1 ? counted(shape.batch, "batch item") + " x " : "",
                shape.heads > 1 ? counted(shape.heads, "head") + " x " : "", format_count(shape.queries), " x ",
                format_count(shape.keys), " tokens in cells of ", schedule.cell_tokens, ", ",
                counted(live, "live pair"), " (", format_number(100 * static_cast<double>(live) / pairs), "%)");
}

std::string describe_purpose(const Program& program) {
  const Problem& problem = program.problem;
  const int heads = problem.heads * problem.streamed_heads;
  return concat(
      name_of(program.operation), " on the ", program.gpu, ": batch ", problem.batch, ", ", counted(heads, "head"),
      problem.kv_heads != heads ? " on " + counted(problem.kv_heads, "key/value head") : "", ", dim ", problem.head_dim,
      problem.value_dim != problem.head_dim ? concat(", value dim ", problem.value_dim) : "", ", ",
      name_of(problem.dtype));
}

std::string describe_time(const Program& program) {
  return concat(format_time(program.microseconds), program.source == Source::measured ? " measured" : " modelled");
}

std::string describe_dense(const Program& program, const Figures& figures) {
  const double ratio = figures.dense_modelled_us / program.microseconds;
  const std::string dense = concat(format_time(figures.dense_modelled_us), " modelled on the ",
                                   goal_of(program).target.name, " for a dense kernel with no mask to apply");
  const char* rival = is_attention(program.operation) ? "Dense attention" : "A dense product";
  if (ratio >= 1.05) return concat(rival, " would be slower, by ", times(ratio), " (", dense, ").");
  if (ratio > 0.95) return concat(rival, " would be about as fast (", dense, ").");
  return concat(rival, " would be faster, by ", times(1 / ratio), " (", dense, ").");
}

std::vector<Fact> program_facts(const Program& program, const Figures& figures) {
  const Recipe& recipe = program.recipe;
  return {
      {"time", concat(describe_time(program), program.source == Source::compiled ? ", not tuned" : ", tuned")},
      {"kernel", describe_kernel(program)},
      {"groups",
       concat(format_count(figures.groups), ", by ", recipe.by_similarity ? "similarity" : "position", ", in units of ",
              recipe.unit, " tokens", recipe.pooled_heads > 1 ? concat(" across ", recipe.pooled_heads, " heads") : "",
              ", in ", name_of(program.order), " order",
              program.parts.empty() ? ""
                                    : ", with the tokens reordered in " + counted(std::ssize(program.parts), "part"))},
      {"loaded", concat(describe_traffic(figures.traffic), "; ", format_bytes(figures.traffic.compulsory_bytes),
                        " is compulsory")},
      {"metadata", format_bytes(figures.metadata_bytes)}};
}

std::string one_line_summary(const Program& program, const Figures& figures) {
  return concat(name_of(program.operation), " in ", describe_time(program), " on the ", program.gpu, " (",
                describe(program.recipe.kernel), "), loads ", describe_traffic(figures.traffic));
}

std::vector<std::string> summary_lines(const std::string& name, const Schedule& schedule) {
  std::vector<std::string> lines{concat(name, ": ", describe_mask(schedule))};
  for (const Program& program : schedule.programs) {
    const Figures figures =
        count_figures(schedule.mask, held_rows_mask(program, schedule.mask), schedule.cell_tokens, program);
    lines.emplace_back();
    lines.push_back(describe_purpose(program));
    for (const Fact& fact : program_facts(program, figures)) lines.push_back(fact_line(fact));
    lines.push_back(concat("  ", describe_dense(program, figures)));
  }
  return lines;
}

std::vector<std::string> json_lines(const std::string& name, const Schedule& schedule) {
  std::vector<std::string> lines;
  for (const Program& program : schedule.programs) {
    const Figures figures =
        count_figures(schedule.mask, held_rows_mask(program, schedule.mask), schedule.cell_tokens, program);
    lines.push_back(json_line(name, json_fields(schedule.mask, schedule.cell_tokens, program, figures)));
  }
  return lines;
}

}  // namespace ziggs
