#include "tune/page.hpp"

#include <algorithm>

#include "report/charts.hpp"
#include "report/html.hpp"
#include "report/summary.hpp"
#include "report/text.hpp"
#include "support/names.hpp"
#include "support/text.hpp"
#include "tune/report.hpp"

namespace ziggs {
namespace {

constexpr size_t charted_candidates = 12;

std::string overview(std::span<const TuningRecord> records, std::optional<double> hourly_price) {
  const auto row = [&](std::string_view tag, const std::vector<std::string>& cells) {
    std::string html = "<tr>";
    for (const std::string& cell : std::span(cells).first(cells.size() - (hourly_price ? 0 : 1)))
      html += element(tag, cell);
    return html + "</tr>";
  };
  const auto cell = [](std::optional<double> value, std::string (*format)(double)) {
    return value ? format(*value) : "-";
  };
  std::string rows =
      row("th", {"Pattern", "Operation", "GPU", "Source", "Time", "P95", "Live TFLOP/s", "Times the modelled floor",
                 "Gain over modelled dense", "mJ for each call", "Cost of a million tokens"});
  for (const TuningRecord& record : records) {
    const Merits merits = merits_of(record, hourly_price);
    rows += row("td", {record.name, name_of(record.result.operation), record.result.gpu, record.source_name(),
                       format_time(record.result.microseconds), cell(merits.p95_us, format_time),
                       cell(merits.live_tflops, format_number), cell(merits.times_floor, format_number),
                       cell(merits.gain_over_dense, format_number), cell(merits.call_mj, format_number),
                       cell(merits.million_tokens_cost, format_cost)});
  }
  return concat(R"(<section class="scrolls"><table>)", rows, "</table>",
                element("p", "Each figure in a row shares the source of that row's time.", "note"), "</section>\n");
}

std::string comparison(const TuningRecord& record) {
  if (!record.yardsticks) return "";
  const auto bar = [](const char* label, double microseconds, const std::string& source, bool highlighted) {
    return Bar{label, concat(format_time(microseconds), " ", source), microseconds, highlighted};
  };
  std::vector bars{bar("floor", record.yardsticks->floor_us, "modelled", false),
                   bar("winner", record.result.microseconds, record.source_name(), true)};
  if (const auto p95_us = merits_of(record, std::nullopt).p95_us) {
    bars.push_back(bar("winner's P95", *p95_us, record.source_name(), true));
  }
  bars.push_back(bar("dense", record.yardsticks->dense_us, "modelled", false));
  return concat(heading("Between the floor and dense",
                        "The floor does only the live products, at the best rate, and moves each operand once."),
                R"(<div class="alone">)", bar_chart(bars), "</div>\n");
}

std::string candidates(const TuningRecord& record) {
  const std::vector<size_t> ranking = rank_candidates(record.candidates);
  std::vector<SampleRow> rows;
  for (const size_t index : std::span(ranking).first(std::min(ranking.size(), charted_candidates))) {
    const CandidateResult& result = record.candidates[index];
    rows.push_back({result.name, result.deciding_samples(), result.microseconds(), result.modelled_us,
                    !result.final_samples_us.empty()});
  }
  std::vector<LegendKey> keys{{"held", "modelled time"}};
  if (record.result.source == Source::measured) {
    keys.insert(keys.end(), {{"streamed", "a finalist's " + record.source_name() + " runs"},
                             {"other", "another's runs"},
                             {"ink", "median"}});
  }
  std::string failures;
  for (const CandidateResult& result : record.candidates) {
    if (!result.failure.empty())
      failures += element("p", concat("Skipped '", result.name, "': ", result.failure), "note");
  }
  return concat(heading("Candidates", concat("The best ", rows.size(), " of ", ranking.size(), ", winner first.")),
                samples_chart(rows), legend(keys), failures);
}

std::string section(const TuningRecord& record, std::optional<double> hourly_price) {
  std::vector<Fact> facts = tuning_facts(record, hourly_price);
  facts.insert(facts.begin(), {"winner", record.candidates[record.winner].name});
  if (!record.key.compiler.empty()) {
    facts.push_back({"kernels", concat("source ", record.key.kernel_source, ", by ", record.key.compiler)});
  }
  return concat("<section>", element("h2", record.name), element("p", describe_purpose(record.result), "note"),
                element("p", describe_result(record), "verdict"), fact_list(facts), comparison(record),
                candidates(record), "</section>\n");
}

}  // namespace

std::string tuning_page(std::span<const TuningRecord> records, std::optional<double> hourly_price) {
  std::string body = records.size() > 1 ? overview(records, hourly_price) : "";
  for (const TuningRecord& record : records) body += section(record, hourly_price);
  return whole_page("Tuning report", body);
}

}  // namespace ziggs
