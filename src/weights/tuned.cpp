#include "weights/tuned.hpp"

#include <algorithm>

#include "io/container.hpp"
#include "support/math.hpp"
#include "weights/layout.hpp"

namespace ziggs {
namespace {

constexpr Format tiles_format{"ZIGTILES", "tiles"};
constexpr std::string_view entry_tag = "TILE";

std::string encode_entry(const TunedTiles& entry) {
  const auto& [rows, columns, group, type] = entry.layout;
  const packed::TileShape& tile = entry.choice.tile;
  ByteWriter writer;
  writer.put_string(entry.gpu);
  writer.put_string(name_of(type));
  for (const int64_t number :
       std::initializer_list<int64_t>{rows, columns, group, entry.tokens, tile.warpgroups, tile.slabs, tile.tokens,
                                      tile.cluster_blocks, entry.choice.pieces}) {
    writer.put(number);
  }
  return writer.bytes();
}

TunedTiles decode_entry(std::string_view bytes) {
  ByteReader reader(bytes);
  const auto number = [&] { return static_cast<int>(reader.get(INT32_MAX)); };
  const auto size = [&] { return static_cast<u32>(number()); };
  TunedTiles entry{.gpu = std::string(reader.get_string())};
  const WeightType type = parse_weight_type(reader.get_string());
  entry.layout = {number(), number(), number(), type};
  entry.tokens = number();
  entry.choice = {{size(), size(), size(), size()}, number()};
  return entry;
}

}  // namespace

std::vector<TunedTiles> read_tuned_tiles(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  return about_file(path, [&] {
    std::vector<TunedTiles> entries;
    for (const Section& section : unpack_container(tiles_format, bytes).sections) {
      if (section.tag == entry_tag) entries.push_back(decode_entry(section.bytes));
    }
    return entries;
  });
}

void store_tuned_tiles(const std::filesystem::path& path, const TunedTiles& tuned) {
  std::vector<Section> sections;
  for (const TunedTiles& entry : std::filesystem::exists(path) ? read_tuned_tiles(path) : std::vector<TunedTiles>()) {
    if (entry.gpu != tuned.gpu || entry.layout != tuned.layout || entry.tokens != tuned.tokens) {
      sections.push_back({std::string(entry_tag), encode_entry(entry)});
    }
  }
  sections.push_back({std::string(entry_tag), encode_entry(tuned)});
  write_file(path, pack_container(tiles_format, sections));
}

std::vector<TunedTiles> usable_tiles(std::vector<TunedTiles> entries, const WeightLayout& layout,
                                     const Target& target) {
  std::erase_if(entries, [&](const TunedTiles& entry) {
    return entry.gpu != target.name || entry.layout != layout ||
           std::ranges::count(tile_shapes(target), entry.choice.tile) == 0;
  });
  return entries;
}

TileChoice choose_tiles(const TilePlanner& planner, std::span<const TunedTiles> usable, int64_t tokens) {
  const TunedTiles* nearest = nullptr;
  for (const TunedTiles& entry : usable) {
    const int64_t width = entry.choice.tile.tokens;
    if (ceil_div(entry.tokens, width) != ceil_div(tokens, width)) continue;
    if (nearest == nullptr || std::abs(entry.tokens - tokens) < std::abs(nearest->tokens - tokens)) nearest = &entry;
  }
  return nearest != nullptr ? nearest->choice : planner.best_choice(tokens);
}

}  // namespace ziggs
