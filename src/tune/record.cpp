#include "tune/record.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "report/figures.hpp"
#include "support/names.hpp"
#include "support/text.hpp"
#include "tune/samples.hpp"

namespace ziggs {
namespace {

using Json = nlohmann::ordered_json;

Json encode_candidate(const CandidateResult& result) {
  Json entry{{"name", result.name}};
  if (result.wave != 0) entry["wave"] = result.wave;
  if (result.modelled_us > 0) entry["modelled_us"] = result.modelled_us;
  if (result.competes() && !result.samples_us.empty()) entry["measured_us"] = result.microseconds();
  if (!result.tried) entry["tried"] = false;
  if (!result.failure.empty()) entry["failure"] = result.failure;
  if (!result.samples_us.empty()) entry["samples_us"] = result.samples_us;
  if (!result.final_samples_us.empty()) entry["final_samples_us"] = result.final_samples_us;
  const auto& [clocks, repeats, energy] = result.readings;
  if (!clocks.mhz.empty()) entry["clocks_mhz"] = clocks.mhz;
  if (!clocks.throttles.empty()) entry["throttles"] = clocks.throttles;
  if (repeats != 0) entry["repeats"] = repeats;
  if (energy) entry["energy"] = {{"call_mj", energy->call_mj}, {"watts", energy->watts}};
  return entry;
}

double decode_time(const Json& value) {
  const auto microseconds = value.get<double>();
  if (!is_plausible_time(microseconds)) refuse("the tuning record has a time of ", microseconds, " microseconds.");
  return microseconds;
}

std::vector<double> decode_times(const Json& entry, const char* key) {
  std::vector<double> times;
  for (const Json& value : entry.value(key, Json::array())) times.push_back(decode_time(value));
  return times;
}

Readings decode_readings(const Json& entry) {
  Readings readings{.clocks = Clocks{entry.value("clocks_mhz", std::vector<double>()),
                                     entry.value("throttles", std::set<std::string>())},
                    .repeats = entry.value("repeats", 0)};
  if (const auto energy = entry.find("energy"); energy != entry.end()) {
    readings.energy = Energy{energy->at("call_mj"), energy->at("watts")};
  }
  return readings;
}

CandidateResult decode_candidate(const Json& entry, Source source) {
  CandidateResult result{.name = entry.at("name"),
                         .wave = entry.value("wave", 0),
                         .tried = entry.value("tried", true),
                         .samples_us = decode_times(entry, "samples_us"),
                         .final_samples_us = decode_times(entry, "final_samples_us"),
                         .failure = entry.value("failure", ""),
                         .readings = decode_readings(entry)};
  if (!result.competes()) return result;
  result.modelled_us = decode_time(entry.at("modelled_us"));
  if (source == Source::measured && result.samples_us.empty())
    result.samples_us = {decode_time(entry.at("measured_us"))};
  if (source == Source::modelled && !result.deciding_samples().empty()) {
    refuse("the tuning record is modelled, but has samples.");
  }
  return result;
}

template <class Enum>
Enum decode_name(const Json& value, std::span<const std::string_view> names) {
  const auto name = value.get<std::string>();
  if (const auto found = find_named<Enum>(names, name)) return *found;
  refuse("the tuning record names '", name, "', which this release does not know.");
}

TuningRecord decode_fields(const Json& json, Source source) {
  TuningRecord record;
  record.name = json.at("name");
  record.version = json.at("version");
  Program& result = record.result;
  result.operation = decode_name<Operation>(json.at("op"), operation_names);
  result.problem = {json.at("batch"),    json.at("heads"),     json.at("kv_heads"),
                    json.at("head_dim"), json.at("value_dim"), decode_name<DataType>(json.at("dtype"), dtype_names)};
  result.gpu = json.at("gpu");
  result.source = source;
  result.microseconds = decode_time(json.at("microseconds"));
  if (const auto key = json.find("key"); key != json.end()) {
    record.key = {key->at("card"), key->at("compiler"), key->at("kernel_source"), key->at("pattern"),
                  key->at("settings")};
    if (source == Source::measured && record.key.card != result.gpu) {
      refuse("the tuning record is for the ", result.gpu, ", but its times are from the '", record.key.card, "'.");
    }
  }
  if (json.contains("cut_short_at_s")) record.cut_short_at_s = json.at("cut_short_at_s").get<double>();
  if (const auto model = json.find("model"); model != json.end()) {
    record.yardsticks = Yardsticks{json.at("tokens"), json.at("live_flop"), model->at("gpu"),
                                   decode_time(model->at("floor_us")), decode_time(model->at("dense_us"))};
    if (record.yardsticks->tokens < 1) refuse("the tuning record has no tokens.");
  }
  for (const Json& entry : json.at("candidates")) record.candidates.push_back(decode_candidate(entry, source));
  const auto winner =
      std::ranges::find(record.candidates, json.at("winner").get<std::string>(), &CandidateResult::name);
  if (winner == record.candidates.end() || !winner->competes()) {
    refuse("the tuning record's winner is not a candidate that ran.");
  }
  record.winner = winner - record.candidates.begin();
  // An old record does not say who its finalists were, but the winner was one.
  if (winner->final_samples_us.empty()) winner->final_samples_us = winner->samples_us;
  return record;
}

}  // namespace

std::string TuningRecord::source_name() const { return replayed ? "replayed" : name_of(result.source); }

std::string encode_record(const TuningRecord& record) {
  Json json = Json::parse(json_line(record.name, purpose_fields(record.result)));
  json["source"] = record.source_name();
  json["microseconds"] = record.result.microseconds;
  json["version"] = record.version;
  const RecordKey& key = record.key;
  json["key"] = {{"card", key.card},
                 {"compiler", key.compiler},
                 {"kernel_source", key.kernel_source},
                 {"pattern", key.pattern},
                 {"settings", key.settings}};
  if (record.cut_short_at_s) json["cut_short_at_s"] = *record.cut_short_at_s;
  if (const auto& yardsticks = record.yardsticks) {
    json["tokens"] = yardsticks->tokens;
    json["live_flop"] = yardsticks->live_flop;
    json["model"] = {
        {"gpu", yardsticks->modelled_gpu}, {"floor_us", yardsticks->floor_us}, {"dense_us", yardsticks->dense_us}};
  }
  json["winner"] = record.candidates[record.winner].name;
  for (const CandidateResult& result : record.candidates) json["candidates"].push_back(encode_candidate(result));
  return json.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

TuningRecord decode_record(std::string_view text) {
  const Source source = parse_tune_record(text).source;
  // Copying a value recurses, so a deep one could overflow the stack.
  const auto shallow = [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > 8) refuse("the tuning record is nested too deeply.");
    return true;
  };
  try {
    return decode_fields(Json::parse(text, shallow), source);
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    refuse("the tuning record is malformed: ", cause.substr(cause.find(' ') + 1), ".");
  }
}

}  // namespace ziggs
