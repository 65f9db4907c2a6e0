#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "io/array.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

using nlohmann::json;

/// The format's own limit.
constexpr uint64_t max_json_bytes = 100'000'000;

struct KnownType {
  std::string_view dtype;
  ElementKind kind;
  size_t bytes;
};

using enum ElementKind;
constexpr auto known_types = std::to_array<KnownType>({
    {"BOOL", boolean, 1},
    {"U8", unsigned_integer, 1},
    {"U16", unsigned_integer, 2},
    {"U32", unsigned_integer, 4},
    {"U64", unsigned_integer, 8},
    {"I8", signed_integer, 1},
    {"I16", signed_integer, 2},
    {"I32", signed_integer, 4},
    {"I64", signed_integer, 8},
    {"F8_E4M3", float8_e4m3, 1},
    {"F8_E5M2", float8_e5m2, 1},
    {"BF16", bfloat16, 2},
    {"F16", floating, 2},
    {"F32", floating, 4},
    {"F64", floating, 8},
    {"C64", complex, 8},
});

[[noreturn]] void refuse_entry(const std::string& name) {
  refuse("the header's entry for ", in_quotes(name), " needs a valid dtype, shape and data_offsets.");
}

std::vector<int64_t> sizes_of(const json& entry, const char* field, const std::string& name) {
  const auto list = entry.find(field);
  if (list == entry.end() || !list->is_array()) refuse_entry(name);
  std::vector<int64_t> sizes;
  for (const json& size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX) refuse_entry(name);
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

class SafetensorsFile final : public ArrayFile {
 public:
  explicit SafetensorsFile(std::filesystem::path path) : path_(std::move(path)) {
    const auto source = open_source(path_);
    const uint64_t json_bytes = source->read_integer(sizeof json_bytes);
    if (json_bytes > max_json_bytes) refuse_format(path_, "a safetensors file");
    if (json_bytes > source->remaining()) refuse("the file is cut short within its header.");
    data_start_ = sizeof json_bytes + json_bytes;
    const json header = json::parse(source->read_string(json_bytes), nullptr, /*allow_exceptions=*/false);
    if (!header.is_object()) refuse("the safetensors header is not a JSON object.");
    for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
      if (name == "__metadata__") continue;
      const std::vector<int64_t> offsets = sizes_of(entry, "data_offsets", name);
      const auto dtype = entry.find("dtype");
      if (dtype == entry.end() || !dtype->is_string() || offsets.size() != 2 || offsets[0] > offsets[1]) {
        refuse_entry(name);
      }
      add({name, safetensors_type(dtype->get<std::string>()), sizes_of(entry, "shape", name)});
      offsets_.emplace_back(offsets[0], offsets[1]);
    }
  }

 private:
  [[nodiscard]] std::unique_ptr<ByteSource> open_data(size_t index) const override {
    const auto [begin, end] = offsets_[index];
    return open_source(path_, data_start_ + begin, end - begin);
  }

  std::filesystem::path path_;
  uint64_t data_start_ = 0;
  std::vector<std::pair<uint64_t, uint64_t>> offsets_;
};

}  // namespace

std::unique_ptr<ArrayFile> open_safetensors(const std::filesystem::path& path) {
  return std::make_unique<SafetensorsFile>(path);
}

ElementType safetensors_type(std::string_view dtype) {
  ElementType type{.name = concat("elements of type ", in_quotes(dtype))};
  for (const KnownType& entry : known_types) {
    if (entry.dtype == dtype) return {entry.kind, entry.bytes, false, type.name};
  }
  return type;
}

std::string_view safetensors_dtype(const ElementType& type) {
  for (const KnownType& entry : known_types) {
    if (entry.kind == type.kind && entry.bytes == type.bytes) return entry.dtype;
  }
  return {};
}

std::string safetensors_header(std::span<const ArrayInfo> arrays) {
  // Hugging Face's loaders ask which framework's conventions the arrays follow.
  json header{{"__metadata__", {{"format", "pt"}}}};
  uint64_t end = 0;
  for (const ArrayInfo& array : arrays) {
    if (header.contains(array.name)) refuse("a safetensors file cannot hold another ", in_quotes(array.name), ".");
    const uint64_t begin = std::exchange(end, end + array.elements() * array.type.bytes);
    header[array.name] = {
        {"dtype", safetensors_dtype(array.type)}, {"shape", array.shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  const uint64_t size = round_up(text.size(), sizeof size);
  text.resize(size, ' ');
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

}  // namespace ziggs
