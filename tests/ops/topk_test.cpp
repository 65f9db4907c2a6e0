// These need a GPU.
#include "ops/topk.hpp"

#include <algorithm>
#include <catch2/catch.hpp>
#include <cstring>
#include <functional>
#include <map>
#include <random>

#include "select/topk.hpp"

using namespace ziggs;

namespace {

constexpr std::array score_types{ScoreType::fp32, ScoreType::bf16, ScoreType::fp16, ScoreType::int8};

/// Scores as the top bits of a word, which reach every kind of number in every dtype.
using Kind = std::function<uint32_t(uint32_t column, uint32_t random)>;

std::map<std::string, Kind> kinds(ScoreType dtype) {
  const uint32_t infinity = dtype == ScoreType::fp16 ? 0x7c000000 : 0x7f800000;
  const uint32_t sign = 0x80000000;
  const uint32_t least = 1U << (32 - 8 * score_bytes(dtype));
  const std::array specials{0U, sign, infinity, sign | infinity, ~0U, infinity + least, least, sign | least};
  return {
      {"any bits", [](uint32_t, uint32_t random) { return random; }},
      {"near 1", [=](uint32_t, uint32_t random) { return (random & (sign | 0x03ffffff)) + 0x3c000000; }},
      {"equal", [](uint32_t, uint32_t) { return 0x40400000; }},
      {"rising", [](uint32_t column, uint32_t) { return 0x30000000 + column * 512; }},
      {"falling", [](uint32_t column, uint32_t) { return 0xb0000000 + column * 512; }},
      {"a band of 8 numbers", [=](uint32_t, uint32_t random) { return 0x3f800000 + random % 8 * least; }},
      {"minus infinity", [=](uint32_t, uint32_t) { return sign | infinity; }},
      {"mostly minus infinity", [=](uint32_t, uint32_t random) { return random % 50 == 7 ? random : sign | infinity; }},
      {"special", [=](uint32_t, uint32_t random) { return specials[random % specials.size()]; }},
  };
}

struct TopkCase {
  Axes shape;
  int64_t k = 0;
  Axes strides{shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1};
  int64_t origin = 0;
  std::vector<int32_t> lengths;
  std::optional<int64_t> steps;
};

void check_against_cpu(ScoreType dtype, const TopkCase& given, const Kind& kind) {
  const Device& device = open_device();
  const size_t bytes = score_bytes(dtype);
  int64_t elements = given.origin + 1;
  for (size_t axis = 0; axis < 4; ++axis)
    elements += std::max<int64_t>(given.strides[axis], 0) * (given.shape[axis] - 1);
  std::vector<char> scores(elements * bytes);
  std::mt19937 random(elements);
  for (int64_t index = 0; index < elements; ++index) {
    const uint32_t bits = kind(index % given.shape[3], random()) >> (32 - 8 * bytes);
    std::memcpy(scores.data() + index * bytes, &bits, bytes);
  }
  const DeviceBuffer device_scores = DeviceBuffer::holding(device, scores);
  const DeviceBuffer device_lengths = DeviceBuffer::holding(device, given.lengths);

  for (const bool sorted : {false, true}) {
    TopkArguments arguments{{scores.data() + given.origin * bytes, dtype, given.shape, given.strides}, given.k, sorted};
    std::vector<int64_t> indices(arguments.scores.rows() * given.k);
    std::vector<char> values(indices.size() * bytes);
    arguments.lengths = given.lengths.empty() ? nullptr : given.lengths.data();
    arguments.values = values.data();
    arguments.indices = indices.data();
    arguments.steps = given.steps;
    topk_on_cpu(arguments);

    const DeviceBuffer device_values(device, values.size());
    const DeviceBuffer device_indices(device, indices.size() * sizeof(int64_t));
    arguments.scores.data = device_scores.data<char>() + given.origin * bytes;
    arguments.lengths = device_lengths.data<const int32_t>();
    arguments.values = device_values.data();
    arguments.indices = device_indices.data<int64_t>();
    for (const Target& target : {device.target, find_target("a10")}) {
      const GpuTopk topk(device, target, dtype);
      const DeviceBuffer workspace(device, topk.workspace_bytes(arguments));
      for (const DeviceBuffer* buffer : {&device_values, &device_indices, &workspace}) buffer->fill(0x55);
      topk.run(arguments, {workspace.data(), workspace.bytes()}, nullptr);
      std::vector<int64_t> found_indices(indices.size());
      std::vector<char> found_values(values.size());
      device_indices.download(std::as_writable_bytes(std::span(found_indices)));
      device_values.download(std::as_writable_bytes(std::span(found_values)));
      const auto [found, wanted] = std::ranges::mismatch(found_indices, indices);
      CAPTURE(dtype, given.shape, given.k, given.steps.value_or(-1), sorted, target.name);
      if (found != found_indices.end()) {
        FAIL("result " << found - found_indices.begin() << " has the index " << *found << " for " << *wanted);
      }
      REQUIRE((found_values == values));
    }
  }
}

void check_every_kind(const TopkCase& given) {
  for (const ScoreType dtype : score_types) {
    for (const auto& [name, kind] : kinds(dtype)) {
      INFO(name);
      check_against_cpu(dtype, given, kind);
    }
  }
}

}  // namespace

TEST_CASE("top-k equals the CPU's on short rows that cluster") {
  const auto [columns, k] = GENERATE(table<int, int>({{1, 1},
                                                      {8, 3},
                                                      {64, 20},
                                                      {128, 8},
                                                      {128, 128},
                                                      {250, 16},
                                                      {129, 129},
                                                      {256, 32},
                                                      {500, 1},
                                                      {768, 128},
                                                      {1023, 700},
                                                      {1024, 1024}}));
  check_every_kind({{1, 1, 9, columns}, k});
}

TEST_CASE("top-k equals the CPU's on long rows that cluster") {
  const auto [rows, columns, k] = GENERATE(table<int, int, int>({{3, 1025, 1},
                                                                 {3, 4096, 256},
                                                                 {2, 16384, 20},
                                                                 {1, 16384, 16000},
                                                                 {2, 9001, 9001},
                                                                 {2, 30'011, 2048},
                                                                 {20, 17'001, 300},
                                                                 {1, 50'257, 3},
                                                                 {1, 70'000, 1000},
                                                                 {1, 120'001, 1100},
                                                                 {1, 600'001, 1100}}));
  check_every_kind({{1, 1, rows, columns}, k});
}

TEST_CASE("top-k equals the CPU's on many rows, and on over a million columns") {
  const auto [rows, columns, k] = GENERATE(table<int, int, int>({{600, 2048, 100},
                                                                 {270, 20'000, 30},
                                                                 {40, 6000, 10},
                                                                 {50, 40'000, 700},
                                                                 {1, (1 << 20) + 3, 50},
                                                                 {1, (1 << 20) + 3, 70'000}}));
  for (const ScoreType dtype : {ScoreType::fp32, ScoreType::bf16}) {
    check_against_cpu(dtype, {{1, 1, rows, columns}, k}, kinds(dtype).at("near 1"));
  }
}

TEST_CASE("top-k equals the CPU's when it stops early") {
  const auto [columns, k, steps] = GENERATE(table<int, int, int>(
      {{60, 7, 0}, {128, 100, 1}, {256, 32, 3}, {768, 128, 6}, {4096, 20, 2}, {16384, 9000, 9}, {20'000, 50, 0}}));
  check_every_kind(
      {.shape{1, 1, 5, columns}, .k = k, .lengths{columns, columns, k / 2, columns - 3, k}, .steps = steps});
}

TEST_CASE("top-k takes any strides and a length for each row on the GPU") {
  const int64_t columns = GENERATE(40, 3000, 40'000);
  const Axes shape{2, 2, 2, columns};
  const auto half = static_cast<int32_t>(columns / 2);
  for (const ScoreType dtype : score_types) {
    for (const Axes& strides : {Axes{4 * columns, 2 * columns, columns, 1}, Axes{1, 2, 4, 8}, Axes{4, 2, 1, 0},
                                Axes{-columns, 0, columns + 1, -1}, Axes{3 * columns, 0, columns + 3, 1}}) {
      CAPTURE(strides);
      check_against_cpu(dtype, {shape, 9, strides, 2 * columns + 1, {half, 0, 1, 8, 9, half + 3, -5, INT32_MAX}},
                        kinds(dtype).at(strides[0] == 1 ? "mostly minus infinity" : "near 1"));
    }
  }
}
