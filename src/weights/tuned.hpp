// The tiles that were measured to be fastest, in a `.ztiles` file.
#pragma once

#include <filesystem>

#include "weights/tiles.hpp"

namespace ziggs {

struct TunedTiles {
  std::string gpu;
  WeightLayout layout;
  int64_t tokens = 0;
  TileChoice choice;
  bool operator==(const TunedTiles&) const = default;
};

/// Throws InputError with the path and the cause.
std::vector<TunedTiles> read_tuned_tiles(const std::filesystem::path& path);

/// Adds to the file, in the place of any entry for the same GPU, layout and tokens.
void store_tuned_tiles(const std::filesystem::path& path, const TunedTiles& tuned);

/// The entries for this GPU and layout whose tiles this release has.
std::vector<TunedTiles> usable_tiles(std::vector<TunedTiles> entries, const WeightLayout& layout, const Target& target);

/// The entry nearest in tokens of those that cut them into equally many tiles, or else the model's choice.
TileChoice choose_tiles(const TilePlanner& planner, std::span<const TunedTiles> usable, int64_t tokens);

}  // namespace ziggs
