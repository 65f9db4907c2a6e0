#include "weights/tuned.hpp"

#include <algorithm>

#include "io/choices.hpp"
#include "support/math.hpp"
#include "weights/layout.hpp"

namespace ziggs {
namespace {

constexpr std::string_view entry_tag = "TILE";

TunedTiles decode_entry(ByteReader& reader) {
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
  std::vector<TunedTiles> entries;
  read_choices(path, entry_tag, {}, [&](ByteReader& reader) { entries.push_back(decode_entry(reader)); });
  return entries;
}

void store_tuned_tiles(const std::filesystem::path& path, const TunedTiles& tuned) {
  const auto& [rows, columns, group, type] = tuned.layout;
  const auto& [tile, pieces] = tuned.choice;
  store_choice(path, {entry_tag, choice_fields({tuned.gpu, name_of(type)}, {rows, columns, group, tuned.tokens}),
                      choice_fields({}, {tile.warpgroups, tile.slabs, tile.tokens, tile.cluster_blocks, pieces})});
}

std::vector<TunedTiles> usable_tiles(std::vector<TunedTiles> entries, const WeightLayout& layout,
                                     const Target& target) {
  std::erase_if(entries, [&](const TunedTiles& entry) {
    return entry.gpu != target.name || entry.layout != layout ||
           !std::ranges::contains(tile_shapes(target), entry.choice.tile);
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
