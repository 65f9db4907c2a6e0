#include "mask/fields.hpp"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "io/source.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

using nlohmann::json;

constexpr uint64_t max_file_bytes = 1 << 24;
constexpr int max_depth = 32;
constexpr int max_objects = 4096;

[[noreturn]] void refuse_value(std::string_view key, const json& value, std::string_view expected) {
  const std::string found = value.is_string()       ? "the text " + in_quotes(value.get<std::string>())
                            : value.is_structured() ? concat("an ", value.type_name())
                                                    : value.dump();
  refuse(in_quotes(key), " is ", found, ", but must be ", expected, ".");
}

/// Takes 4096.0 too, as a script that divides writes it. The bounds are at most 2^53.
int64_t to_integer(std::string_view key, const json& value, int64_t least, int64_t most) {
  const double number = value.is_number() ? value.get<double>() : std::nan("");
  if (number != std::floor(number) || number < static_cast<double>(least) || number > static_cast<double>(most)) {
    refuse_value(key, value, concat("a whole number within the limits of ", least, " and ", most));
  }
  return static_cast<int64_t>(number);
}

json parse_json(const std::string& text) {
  std::vector<std::set<std::string>> open_objects;
  int objects = 0;
  const auto watch = [&](int depth, json::parse_event_t event, json& parsed) {
    if (depth > max_depth) refuse("it passes the limit of ", max_depth, " levels of nesting.");
    if (event == json::parse_event_t::object_start) {
      if (++objects > max_objects) refuse("it passes the limit of ", max_objects, " objects.");
      open_objects.emplace_back();
    } else if (event == json::parse_event_t::object_end) {
      open_objects.pop_back();
    } else if (event == json::parse_event_t::key && !open_objects.back().insert(parsed.get<std::string>()).second) {
      refuse("it gives the key ", in_quotes(parsed.get<std::string>()), " twice.");
    }
    return true;
  };
  try {
    return json::parse(text, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const json::exception& error) {
    // Drops the library's error code, and its echo of the input, which may be huge.
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);
    refuse("it is not valid JSON in UTF-8: ", cause.substr(0, std::min<size_t>(cause.find("; last read"), 200)), ".");
  }
}

}  // namespace

Fields Fields::read(const std::filesystem::path& path) {
  const auto source = open_source(path);
  if (source->remaining() > max_file_bytes) refuse("it passes the limit of ", max_file_bytes, " bytes for JSON.");
  return parse(source->read_string(source->remaining()));
}

Fields Fields::parse(const std::string& text) {
  auto object = std::make_shared<const json>(parse_json(text));
  if (!object->is_object()) refuse("it holds a JSON ", object->type_name(), ", but an object is expected.");
  return Fields(std::move(object));
}

const json* Fields::find(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

void Fields::require(std::string_view key) const {
  if (!has(key)) refuse("the key ", in_quotes(key), " is missing.");
}

std::optional<std::string> Fields::unknown_key(std::string_view known) const {
  const std::string list = concat(", ", known, ", ");
  for (const auto& [key, value] : object_->get_ref<const json::object_t&>()) {
    if (key.empty() || key.contains(',')) return key;
    if (!list.contains(concat(", ", key, ", "))) return key;
  }
  return std::nullopt;
}

void Fields::allow_only(std::string_view known) const {
  if (const auto key = unknown_key(known))
    refuse("the key ", in_quotes(*key), " is unknown. The keys here are ", known, ".");
}

std::optional<bool> Fields::boolean(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_boolean()) refuse_value(key, *value, "true or false");
  return value->get<bool>();
}

std::optional<int64_t> Fields::integer(std::string_view key, int64_t least, int64_t most) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  return to_integer(key, *value, least, most);
}

std::optional<double> Fields::fraction(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_number() || value->get<double>() <= 0 || value->get<double>() > 1) {
    refuse_value(key, *value, "a number above 0 and at most 1");
  }
  return value->get<double>();
}

std::optional<std::string> Fields::text(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_string()) refuse_value(key, *value, "text");
  return value->get<std::string>();
}

std::optional<std::vector<int64_t>> Fields::integers(std::string_view key, int64_t least, int64_t most) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  if (!value->is_array()) return std::vector{to_integer(key, *value, least, most)};
  std::vector<int64_t> list;
  for (const json& item : *value) list.push_back(to_integer(key, item, least, most));
  return list;
}

std::optional<std::vector<Fields>> Fields::objects(std::string_view key) const {
  const json* value = find(key);
  if (value == nullptr) return std::nullopt;
  constexpr std::string_view expected = "a list of one or more objects";
  if (!value->is_array() || value->empty()) refuse_value(key, *value, expected);
  std::vector<Fields> list;
  for (const json& item : *value) {
    if (!item.is_object()) refuse_value(key, item, expected);
    list.push_back(Fields({object_, &item}));
  }
  return list;
}

}  // namespace ziggs
