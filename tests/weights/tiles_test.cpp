#include "weights/tuned.hpp"

#include <catch2/catch.hpp>
#include <cstring>

#include "io/file.hpp"
#include "tests/support/scratch_directory.hpp"
#include "tests/weights/matrices.hpp"
#include "tune/layers.hpp"
#include "weights/slabs.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

/// Reads arranged weights as the tensor cores and the lift do, by the PTX manual's layouts and not by the packer's
/// code.
std::vector<float> dense_of(const WeightLayout& layout, const std::vector<std::byte>& arranged) {
  const SlabLayout slabs = slab_layout(layout);
  const int bytes = weight_bytes(layout.type);
  const int slot_windows = 32 / bytes;
  const packed::WindowOrder order{static_cast<u32>(layout.group)};
  std::vector<float> dense(layout.rows * layout.columns);
  const auto add = [&](int64_t slab, int line, int window, unsigned positions) {
    const int64_t row = slab / slabs.slots * 64 + line / 16 * 16 + line % 8 * 2 + line / 8 % 2;
    const int64_t slot = slab % slabs.slots;
    const bool plain = slot < slabs.plain_slots;
    const int64_t index = (plain ? slot : slot - slabs.plain_slots) * slot_windows + window;
    const u32 count = plain ? order.plain() : order.extra();
    const int64_t start = index / count * layout.group +
                          int64_t{2} * (plain ? order.plain_window(index % count) : order.extra_window(index % count));
    const int offset = line * 64 + window * 2 * bytes;
    std::array<float, 2> values{};
    decode_row(layout.type, &arranged[slab * packed::slab_bytes(bytes) + (offset ^ (offset >> 3 & 0x30))], values);
    if (positions % 4 >= positions / 4) FAIL("positions must ascend, even in padding");
    if (values[0] != 0) dense.at(row * layout.columns + start + positions % 4) += values[0];
    if (values[1] != 0) dense.at(row * layout.columns + start + positions / 4) += values[1];
  };
  for (int64_t slab = 0; slab < static_cast<int64_t>(slabs.scales_offset / packed::slab_bytes(bytes)); ++slab) {
    for (int word = 0; word < 256 / bytes; ++word) {
      uint32_t bits = 0;
      std::memcpy(&bits, &arranged[slab * packed::slab_bytes(bytes) + 4096 + int64_t{4} * word], 4);
      const int thread = word * bytes / 2;
      const int line = thread / 32 * 16 + thread % 32 / 4;
      for (int nibble = 0; nibble < 8; ++nibble, bits >>= 4) {
        if (bytes == 2) add(slab, line + nibble / 4 * 8, thread % 4 * 4 + nibble % 4, bits & 15);
        if (bytes == 1) add(slab, line + thread % 2 * 8, word % 2 * 16 + thread / 2 % 2 * 8 + nibble, bits & 15);
      }
    }
  }
  return dense;
}

}  // namespace

TEST_CASE("arranged weights hold every weight where the tensor cores look for it") {
  const WeightType type = GENERATE(WeightType::bf16, WeightType::int8);
  const int group = GENERATE(4, 6, 8, 10, 12, 14, 16);
  const PackedWeights weights =
      pack_weights(TestMatrix(WeightType::fp32, 70, random_floats(size_t{70} * 301, 1)), {group, true, type}).weights;
  const std::vector<std::byte> arranged = arrange_weights(weights);
  CHECK((dense_of(weights.layout, arranged) == floats_of(type, unpack_weights(weights))));
  std::vector<float> scales(70);
  std::memcpy(scales.data(), &arranged[slab_layout(weights.layout).scales_offset], 70 * sizeof(float));
  CHECK(scales == (weights.scales.empty() ? std::vector<float>(70, 1) : weights.scales));
}

TEST_CASE("weights that no GPU can multiply are refused") {
  CHECK_THROWS_WITH(slab_layout({8, 8, 8, WeightType::fp32}), Contains("the weights are fp32, but a GPU needs"));
  CHECK_THROWS_WITH(slab_layout({8, 180000, 8, WeightType::int8}), Contains("a row has 135000 int8 values"));
  CHECK_THROWS_WITH(slab_layout({8, 1 << 25}), Contains("33554432 columns"));
  PackedWeights weights = pack_weights(TestMatrix(WeightType::bf16, 2, std::vector<float>(16))).weights;
  weights.positions[2] = 0x45;
  CHECK_THROWS_WITH(arrange_weights(weights), "the positions of row 1, window 0 do not ascend.");
}

TEST_CASE("every choice of tiles covers the output once, in pieces that are not empty") {
  const Target target = find_target(GENERATE("h100", "a100", "l40s"));
  const WeightLayout layout{GENERATE(1, 3584, 37888), GENERATE(1, 3584)};
  const TilePlanner planner(layout, target);
  for (const int64_t tokens : {1, 65, 8192}) {
    const std::vector<TileChoice> choices = planner.choices(tokens);
    CHECK(std::ranges::count(choices, planner.best_choice(tokens)) == 1);
    CHECK(std::ranges::all_of(choices, [&](const TileChoice& choice) {
      const packed::TileOrder order = planner.order(choice, tokens);
      return order.whole_tiles + order.split_tiles == order.row_tiles * order.token_tiles &&
             int64_t{order.row_tiles} * choice.tile.cluster_rows() >= layout.rows &&
             int64_t{order.token_tiles} * choice.tile.tokens >= tokens && order.band_tiles >= 1 &&
             order.pieces <= slab_layout(layout).slots;
    }));
  }
}

TEST_CASE("tuned tiles serve only their own GPU, layout and count of tiles") {
  const ScratchDirectory directory;
  const std::filesystem::path path = directory / "a.ztiles";
  const Target target = find_target("h100");
  const WeightLayout layout{3584, 3584};
  const TilePlanner planner(layout, target);
  const TileChoice odd{tile_shapes(target).front(), 7};
  store_tuned_tiles(path, {"h100", layout, 512, {odd.tile, 2}});
  store_tuned_tiles(path, {"h100", layout, 512, odd});
  store_tuned_tiles(path, {"h200", layout, 1024, odd});
  store_tuned_tiles(path, {"h100", {3584, 3584, 4}, 1024, odd});
  store_tuned_tiles(path, {"h100", layout, 1024, {{9, 9, 0, 9}}});
  CHECK(read_tuned_tiles(path).size() == 4);
  const std::vector<TunedTiles> usable = usable_tiles(read_tuned_tiles(path), layout, target);
  for (const int tokens : {500, 512}) CHECK(choose_tiles(planner, usable, tokens) == odd);
  for (const int tokens : {513, 1024}) CHECK(choose_tiles(planner, usable, tokens) == planner.best_choice(tokens));

  write_file(path, read_file(path).substr(0, 60));
  CHECK_THROWS_WITH(read_tuned_tiles(path), Contains("a.ztiles"));
}

TEST_CASE("a tuned layer says which of packed and dense is faster") {
  TunedLayer layer{.tiles = {.choice = {{2, 2, 192, 2}, 3}}, .microseconds = 200, .dense_us = 100};
  CHECK(summarise(layer) ==
        "200 us with tiles of 256 x 192 in pairs, 3 pieces. Dense cuBLASLt takes 100 us, so dense is faster, by 2 "
        "times.");
  layer.dense_us = 300;
  CHECK_THAT(summarise(layer), Contains("so packed is faster, by 1.5 times"));
  layer.dense_us.reset();
  layer.dense_name = "there is no cuBLASLt.";
  CHECK_THAT(summarise(layer), Contains("Dense was not timed: there is no cuBLASLt."));
}
