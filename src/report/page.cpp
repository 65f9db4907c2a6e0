#include "report/page.hpp"

#include <algorithm>
#include <array>

#include "report/charts.hpp"
#include "report/html.hpp"
#include "report/pictures.hpp"
#include "report/summary.hpp"
#include "report/text.hpp"
#include "schedule/pools.hpp"
#include "schedule/workload.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

/// Balancing lists every task of every head, so a huge batch is charted in part.
constexpr int64_t max_charted_tasks = 1 << 21;

/// `held` is the mask that the program's tasks cover, and `head` is one of its own.
std::string held_picture(const Mask& held, const Program& program, int64_t head) {
  const MaskShape& shape = held.shape();
  const bool turned = streams_queries(program.operation);
  const char* label = !program.parts.empty() ? "As reordered." : turned ? "Transposed." : "As given.";
  const char* kind_of_head = program.problem.streamed_heads > 1 ? "key/value head " : "head ";
  return picture(
      draw_mask(held, shape.plane(0, head)), label,
      concat(format_count(shape.queries), turned ? " keys" : " queries", " down and ", format_count(shape.keys),
             turned ? " queries" : " keys", " across", shape.heads > 1 ? concat(", for ", kind_of_head, head) : "",
             shape.batch > 1 ? ", in the first batch item" : "", "."));
}

std::string overview(const Program& program, const Figures& figures) {
  const auto bytes = [](const char* label, int64_t count, bool highlighted) {
    return Bar{label, format_bytes(count), static_cast<double>(count), highlighted};
  };
  const std::array traffic{bytes("unshared", figures.traffic.unshared_bytes, false),
                           bytes("this schedule", figures.traffic.loaded_bytes, true),
                           bytes("compulsory", figures.traffic.compulsory_bytes, false)};
  const std::array times{Bar{"dense", format_time(figures.dense_modelled_us) + " modelled", figures.dense_modelled_us},
                         Bar{"this schedule", describe_time(program), program.microseconds, true}};
  return concat(
      element("h2", describe_purpose(program)), element("p", describe_dense(program, figures), "verdict"),
      fact_list(program_facts(program, figures)), R"(<div class="row"><div>)",
      heading("Bytes into shared memory", "Unshared loads each live block alone; compulsory, each operand once."),
      bar_chart(traffic), "</div><div>", heading("Time", "For the whole batch and all heads."), bar_chart(times),
      "</div></div>\n");
}

std::string grouping(const Mask& mask, const Program& program, int64_t head) {
  const int pooled_heads = program.recipe.pooled_heads;
  const int64_t pool = Pools(mask.shape(), pooled_heads).of(0, head);
  const Sheet& sheet = program.sheets[program.sheet_of_pool[pool]];
  std::vector<const Task*> tasks;
  for (const Task& task : sheet.tasks) tasks.push_back(&task);
  std::ranges::stable_sort(tasks, {}, [](const Task* task) { return task->users.size(); });
  const Task& median = *tasks[tasks.size() / 2];
  return concat(
      heading("The mask before and after grouping", "The darker a pixel is, the more of it is live."),
      R"(<div class="row">)", held_picture(mask, program, head),
      picture(draw_grouped_rows(mask, program, pool), "Rows grouped.",
              concat("The rows", pooled_heads > 1 ? concat(" of ", pooled_heads, " heads") : "", ", sorted into ",
                     counted(std::ssize(tasks), "group"), ". A long row may be split among several.")),
      picture(draw_packed_groups(sheet), "Keys gathered.",
              concat("Each group's own loads, at most ", format_count(most_loads(sheet.tasks)),
                     ". A gap is a load that those rows do not use.")),
      "</div>\n",
      heading("The order", concat("Group ", format_count(&median - sheet.tasks.data()),
                                  ", which has the median length: ", counted(std::ssize(median.jobs), "job"),
                                  " down, coloured by consumer, and ", counted(std::ssize(median.users), "load"),
                                  " across, in the order that they enter shared memory.")),
      R"(<img class="wide" alt="" src=")", draw_order(median).data_url(), "\">\n");
}

std::string slot_use(const Program& program, const Goal& goal, const BlockLoad& block) {
  Trace trace;
  Ring ring(model_costs(goal, program.recipe), &trace);
  for (const Assignment& assignment : block.assignments) {
    if (ring.entries() > charted_entries(program.recipe.kernel)) break;
    ring.run(program.sheets[assignment.sheet].tasks[assignment.task]);
  }
  const std::vector<LegendKey> keys{
      {"filling", "loading"}, {"streamed", "keys and values"}, {"held", "queries"}, {"step", "computing"}};
  return concat(heading("Slot use over time (modelled)", "The start of the busiest thread block."),
                slots_chart(trace, program.recipe.kernel, goal.target.clock_ghz), legend(keys));
}

std::string timing(const Mask& mask, const Program& program) {
  Goal goal = goal_of(program);
  size_t most_tasks = 1;
  for (const Sheet& sheet : program.sheets) most_tasks = std::max(most_tasks, sheet.tasks.size());
  const int64_t item_tasks = static_cast<int64_t>(most_tasks) * goal.problem.heads / program.recipe.pooled_heads;
  if (item_tasks > max_charted_tasks) return heading("Thread blocks", "There are too many tasks to chart.");
  goal.problem.batch = static_cast<int>(std::min<int64_t>(max_charted_tasks / item_tasks, goal.problem.batch));

  const std::vector<BlockLoad> blocks = balance(program, mask.shape(), goal.problem, goal.target);
  const BlockLoad& busiest = *std::ranges::max_element(blocks, {}, &BlockLoad::modelled_us);
  double total_us = 0;
  for (const BlockLoad& block : blocks) total_us += block.modelled_us;
  const double busy = total_us / (busiest.modelled_us * goal.target.multiprocessors);
  const bool whole = goal.problem.batch == program.problem.batch;
  return concat(slot_use(program, goal, busiest),
                heading("Load on each thread block (modelled)",
                        concat("The ", goal.target.name, "'s ", goal.target.multiprocessors,
                               " multiprocessors are busy ", format_number(100 * busy), "% of the time",
                               whole ? "" : " over the first " + counted(goal.problem.batch, "batch item"), ".")),
                blocks_chart(blocks, goal.target.multiprocessors));
}

}  // namespace

std::string html_page(std::string_view name, const Schedule& schedule, int64_t head,
                      const std::optional<ReorderReport>& reordered) {
  const Mask& mask = schedule.mask;
  if (mask.shape().heads > 1 && head >= mask.shape().heads) {
    refuse("there is no head ", head, ": the mask has heads 0 to ", mask.shape().heads - 1, ".");
  }
  std::string page = element("p", describe_mask(schedule), "note");
  if (schedule.programs.empty())
    page += concat(R"(<section class="alone">)", held_picture(mask, {}, head), "</section>\n");
  if (reordered) page += reordering_section(*reordered, head);
  for (const Program& program : schedule.programs) {
    const Mask held = held_rows_mask(program, mask);
    page += concat("<section>", overview(program, count_figures(mask, held, schedule.cell_tokens, program)),
                   parts_pictures(mask, program, head), grouping(held, program, head / program.problem.streamed_heads),
                   timing(held, program), "</section>\n");
  }
  return whole_page(name, page);
}

}  // namespace ziggs
