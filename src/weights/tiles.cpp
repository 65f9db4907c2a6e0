#include "weights/tiles.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "support/math.hpp"
#include "support/text.hpp"
#include "weights/slabs.hpp"

namespace ziggs {
namespace {

using packed::TileShape;

constexpr std::array hopper_shapes{TileShape{2, 1, 16, 1},  TileShape{1, 1, 64, 1},  TileShape{2, 1, 64, 1},
                                   TileShape{2, 1, 128, 2}, TileShape{2, 1, 176, 2}, TileShape{2, 2, 128, 2},
                                   TileShape{2, 2, 176, 2}, TileShape{2, 2, 192, 2}};
constexpr std::array other_shapes{TileShape{2, 1, 16, 1}, TileShape{2, 1, 64, 1}, TileShape{2, 2, 80, 1}};

// The model of one multiprocessor, fitted to an H100's times from 16 to 8,192 tokens.
constexpr double least_slot_cycles = 215;
/// Reading a slab's values takes as long as multiplying it by so many more tokens.
constexpr double slab_cost_tokens = 32;
constexpr double load_bytes_per_cycle = 64;
/// Weights that several tiles of tokens share take so much longer to arrive than those that are read once.
constexpr double shared_weights_cost = 1.3;
constexpr double store_sums_per_cycle = 16;
constexpr double split_sums_per_cycle = 3;
constexpr double merge_sums_per_cycle = 19;
constexpr double split_cycles = 1750;

constexpr int max_pieces = 8;
/// With about so many tokens across, a wave of thread blocks reads the least from memory.
constexpr int64_t band_tokens = 2304;

}  // namespace

std::span<const TileShape> tile_shapes(const Target& target) {
  if (target.is_hopper()) return hopper_shapes;
  return other_shapes;
}

std::string name_of(const TileChoice& choice) {
  const TileShape& tile = choice.tile;
  return concat(tile.block_slabs() * packed::slab_rows, " x ", tile.tokens, tile.cluster_blocks > 1 ? " in pairs" : "",
                choice.pieces > 1 ? concat(", ", choice.pieces, " pieces") : "");
}

TilePlanner::TilePlanner(const WeightLayout& layout, Target target)
    : layout_(layout), target_(std::move(target)), slots_(slab_layout(layout).slots) {}

packed::TileOrder TilePlanner::order(const TileChoice& choice, int64_t tokens) const {
  const TileShape& tile = choice.tile;
  const int64_t row_tiles = ceil_div(layout_.rows, tile.cluster_rows());
  const int64_t token_tiles = ceil_div(tokens, tile.tokens);
  const int64_t pieces = std::clamp<int64_t>(choice.pieces, 1, std::min<int64_t>(slots_, max_pieces));
  const int64_t split = pieces > 1 ? row_tiles * token_tiles % (target_.multiprocessors / tile.cluster_blocks) : 0;
  return {.row_tiles = static_cast<u32>(row_tiles),
          .token_tiles = static_cast<u32>(token_tiles),
          .band_tiles = static_cast<u32>(ceil_div(token_tiles, ceil_div(tokens, band_tokens))),
          .whole_tiles = static_cast<u32>(row_tiles * token_tiles - split),
          .split_tiles = static_cast<u32>(split),
          .pieces = static_cast<u32>(split > 0 ? pieces : 1)};
}

double TilePlanner::modelled_us(const TileChoice& choice, int64_t tokens) const {
  const TileShape& tile = choice.tile;
  const packed::TileOrder tiles = order(choice, tokens);
  const int clusters = target_.multiprocessors / tile.cluster_blocks;
  const double weights_bytes = tile.block_slabs() * packed::slab_bytes(weight_bytes(layout_.type));
  const double sums = tile.block_slabs() * packed::slab_rows * tile.tokens;
  const double memory_bytes_per_cycle =
      target_.memory_gb_per_s / target_.clock_ghz / (tiles.token_tiles > 1 ? shared_weights_cost : 1);
  const double flop_per_token = 2 * packed::slab_rows * packed::slab_row_bytes / 2.0;
  const double slot_cycles = std::max(
      {least_slot_cycles, (weights_bytes + tile.panel_bytes()) / load_bytes_per_cycle,
       tile.block_slabs() * (tile.tokens + slab_cost_tokens) * flop_per_token / target_.tensor_flop_per_cycle});
  const auto cycles_of = [&](int64_t turns, double slots, double finish_cycles) {
    const auto wave_cycles = [&](double running) {
      const double memory_cycles =
          running * tile.cluster_blocks * weights_bytes / tiles.token_tiles / memory_bytes_per_cycle;
      return running == 0 ? 0 : slots * std::max(slot_cycles, memory_cycles) + finish_cycles;
    };
    const int64_t full_waves = turns / clusters;
    return full_waves * wave_cycles(clusters) + wave_cycles(turns % clusters);
  };
  double cycles = cycles_of(tiles.whole_tiles, slots_, sums / store_sums_per_cycle);
  if (tiles.split_tiles > 0) {
    cycles += cycles_of(tiles.split_tiles * tiles.pieces, static_cast<double>(slots_) / tiles.pieces,
                        sums / split_sums_per_cycle + split_cycles) +
              tiles.pieces * sums / merge_sums_per_cycle + sums / store_sums_per_cycle;
  }
  return cycles / (1e3 * target_.clock_ghz);
}

template <class Visit>
void TilePlanner::for_each_choice(int64_t tokens, Visit visit) const {
  for (const TileShape& tile : tile_shapes(target_)) {
    const int most = order({tile, max_pieces}, tokens).pieces;
    for (int pieces = 1; pieces <= most; ++pieces) visit(TileChoice{tile, pieces});
  }
}

std::vector<TileChoice> TilePlanner::choices(int64_t tokens) const {
  std::vector<TileChoice> all;
  for_each_choice(tokens, [&](const TileChoice& choice) { all.push_back(choice); });
  return all;
}

TileChoice TilePlanner::best_choice(int64_t tokens) const {
  TileChoice best;
  double best_us = HUGE_VAL;
  for_each_choice(tokens, [&](const TileChoice& choice) {
    if (const double us = modelled_us(choice, tokens); us < best_us) {
      best = choice;
      best_us = us;
    }
  });
  return best;
}

}  // namespace ziggs
