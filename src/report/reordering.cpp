#include "report/reordering.hpp"

#include <algorithm>

#include "report/html.hpp"
#include "report/pictures.hpp"
#include "report/summary.hpp"
#include "schedule/parts.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

std::string describe_fill(const Mask& mask) { return concat("tiles ", format_number(100 * tile_fill(mask)), "% full"); }

const Program& program_of(const ReorderReport& report) { return report.found.schedule.programs.front(); }

std::string title(const ReorderReport& report) {
  return concat("tokens in one shared order, for ", describe_purpose(program_of(report)));
}

std::string verdict(const ReorderReport& report) {
  if (!report.found.pays) return "No order was found that the model expects to pay, so the mask stays as it is.";
  return concat("Reordering would be faster, by ",
                format_number(report.found.given_us / program_of(report).microseconds),
                " times (modelled), if the tokens are permuted once, outside attention.");
}

std::vector<Fact> facts(const ReorderReport& report) {
  const auto state = [](const Mask& mask, double time_us) {
    return concat(describe_fill(mask), ", ", format_time(time_us), " modelled");
  };
  std::vector<Fact> list{{"before", state(report.given, report.found.given_us)}};
  if (report.found.pays) list.push_back({"after", state(report.found.schedule.mask, program_of(report).microseconds)});
  return list;
}

std::string before_and_after(const Mask& given, std::span<const Mask> parts, int64_t head) {
  const auto draw = [&](const Mask& mask, const std::string& label) {
    return picture(draw_mask(mask, given.shape().plane(0, head)), label, concat("With ", describe_fill(mask), "."));
  };
  std::string html = heading("The mask before and after reordering", "The darker a pixel is, the more of it is live.") +
                     R"(<div class="row">)" + draw(given, "Before.");
  for (size_t at = 0; at < parts.size(); ++at) {
    html += draw(parts[at], parts.size() == 1 ? "After." : concat("After, part ", at + 1, "."));
  }
  return html + "</div>\n";
}

}  // namespace

std::string parts_pictures(const Mask& given, const Program& program, int64_t head) {
  return program.parts.empty() ? "" : before_and_after(given, part_masks(given, program.parts), head);
}

ReorderReport report_reordering(const Schedule& schedule) {
  const auto program = std::ranges::find(schedule.programs, Operation::attention, &Program::operation);
  if (program == schedule.programs.end()) {
    refuse("tokens are reordered for attention, but the schedule has no such program. Compile with --op attention.");
  }
  return {schedule.mask, reorder(schedule.mask, program->problem, goal_of(*program).target.name)};
}

std::vector<std::string> reordering_lines(const ReorderReport& report) {
  std::vector<std::string> lines{"", title(report)};
  for (const Fact& fact : facts(report)) lines.push_back(fact_line(fact));
  lines.push_back("  " + verdict(report));
  return lines;
}

std::string reordering_json(const std::string& name, const ReorderReport& report) {
  return json_line(name, {{"pays", report.found.pays},
                          {"given_fill", tile_fill(report.given)},
                          {"fill", tile_fill(report.found.schedule.mask)},
                          {"given_modelled_us", report.found.given_us},
                          {"modelled_us", program_of(report).microseconds}});
}

std::string reordering_section(const ReorderReport& report, int64_t head) {
  return concat(
      "<section>", element("h2", title(report)), element("p", verdict(report), "verdict"), fact_list(facts(report)),
      report.found.pays ? before_and_after(report.given, {&report.found.schedule.mask, 1}, head) : "", "</section>\n");
}

}  // namespace ziggs
