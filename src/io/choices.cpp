#include "io/choices.hpp"

namespace ziggs {
namespace {

constexpr Format tiles_format{"ZIGTILES", "tiles"};

std::vector<Section> read_sections(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  return about_file(path, [&] { return unpack_container(tiles_format, bytes).sections; });
}

/// No field's bytes are the start of another's, so equal bytes are equal fields.
bool starts_with(const Section& section, std::string_view tag, std::string_view fields) {
  return section.tag == tag && section.bytes.starts_with(fields);
}

}  // namespace

std::string choice_fields(std::initializer_list<std::string_view> names, std::initializer_list<int64_t> numbers) {
  ByteWriter writer;
  for (const std::string_view name : names) writer.put_string(name);
  for (const int64_t number : numbers) writer.put(number);
  return writer.bytes();
}

void read_choices(const std::filesystem::path& path, std::string_view tag, std::string_view prefix,
                  const std::function<void(ByteReader&)>& read) {
  for (const Section& section : read_sections(path)) {
    if (!starts_with(section, tag, prefix)) continue;
    ByteReader reader(std::string_view(section.bytes).substr(prefix.size()));
    about_file(path, [&] { read(reader); });
  }
}

void check_choices(const std::filesystem::path& path) { read_sections(path); }

void store_choice(const std::filesystem::path& path, const StoredChoice& choice) {
  const FileLock lock(path);
  std::vector<Section> sections;
  if (std::filesystem::exists(path)) sections = read_sections(path);
  std::erase_if(sections, [&](const Section& section) { return starts_with(section, choice.tag, choice.key); });
  sections.push_back({std::string(choice.tag), choice.key + choice.value});
  write_file(path, pack_container(tiles_format, sections));
}

}  // namespace ziggs
