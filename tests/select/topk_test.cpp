#include "ziggs/topk.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <catch2/catch.hpp>
#include <cmath>
#include <map>
#include <numeric>
#include <random>

#include "cpu/elements.hpp"
#include "select/topk.hpp"
#include "tests/support/tensor.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

using Indices = std::vector<int64_t>;

/// The definition, on numbers instead of bits.
Indices by_sorting(const std::vector<float>& row, int64_t k, bool sorted) {
  Indices order(row.size());
  std::ranges::iota(order, 0);
  std::ranges::stable_sort(order, [&](int64_t left, int64_t right) {
    return !std::isnan(row[right]) && (std::isnan(row[left]) || row[left] > row[right]);
  });
  order.resize(std::min<size_t>(k, row.size()));
  if (!sorted) std::ranges::sort(order);
  order.resize(k, -1);
  return order;
}

ScoreRows scores_of(const Tensor& tensor) {
  const ScoreType dtype = tensor.dtype == DataType::bf16   ? ScoreType::bf16
                          : tensor.dtype == DataType::fp16 ? ScoreType::fp16
                                                           : ScoreType::fp32;
  return {tensor.data, dtype, tensor.shape, tensor.strides};
}

void check_topk(const HostTensor& scores, int64_t k, const std::vector<int32_t>& lengths = {}) {
  const ScoreRows rows = scores_of(scores.view);
  for (const bool sorted : {true, false}) {
    CAPTURE(k, sorted);
    const HostTensor values(scores.view.dtype, {1, 1, rows.rows(), k});
    Indices indices(rows.rows() * k, -2);
    topk_on_cpu({rows, k, sorted, lengths.empty() ? nullptr : lengths.data(), values.view.data, indices.data()});

    int64_t number = 0;
    for_each_row(rows.shape, [&](int64_t item, int64_t head, int64_t token) {
      std::vector<float> row = scores.row(item, head, token);
      if (!lengths.empty()) row.resize(std::clamp<int64_t>(lengths[number], 0, rows.columns()));
      const Indices wanted = by_sorting(row, k, sorted);
      REQUIRE(Indices(indices.begin() + number * k, indices.begin() + (number + 1) * k) == wanted);
      const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
      const auto wanted_bits = [&](int64_t index) { return bits(index < 0 ? -INFINITY : row[index]); };
      REQUIRE(std::ranges::equal(values.row(0, 0, number++), wanted, {}, bits, wanted_bits));
    });
  }
}

}  // namespace

TEST_CASE("top-k matches a stable sort on rows that cluster") {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  const std::array specials{NAN, -NAN, INFINITY, -INFINITY, 0.0F, -0.0F, 1e-40F, -1e-40F, 6e-8F, -6e-8F, 65504.0F};
  const std::map<std::string, std::function<float(int)>> kinds{
      {"normal", [&](int) { return normal(random); }},
      {"equal", [](int) { return 3; }},
      {"rising", [](int column) { return column - 100; }},
      {"falling", [](int column) { return 100 - column; }},
      {"a band of 8 floats",
       [&](int) { return std::bit_cast<float>(static_cast<uint32_t>(0x3f800000 + random() % 8)); }},
      {"a band of 1%", [&](int) { return -1 + normal(random) / 100; }},
      {"minus infinity", [](int) { return -INFINITY; }},
      {"mostly minus infinity", [&](int column) { return column % 50 == 7 ? normal(random) : -INFINITY; }},
      {"special", [&](int) { return specials[random() % specials.size()]; }},
  };
  for (const DataType dtype : {DataType::bf16, DataType::fp16, DataType::fp32}) {
    for (const auto& kind : kinds) {
      for (const int columns : {1, 8, 1031}) {
        CAPTURE(dtype, kind.first, columns);
        const HostTensor scores(dtype, {1, 1, 1, columns});
        for (int column = 0; column < columns; ++column) write_element(scores.view, column, kind.second(column));
        for (const int k : {0, 1, columns / 3, columns}) check_topk(scores, k);
      }
    }
  }
}

TEST_CASE("NaN ranks highest, zeros tie, and the lowest index wins") {
  const std::array scores{-0.0F, INFINITY, -NAN, 0.0F, NAN, -INFINITY, -0.0F};
  std::array<int32_t, 7> indices{};
  topk_on_cpu({.scores = ScoreRows::matrix(scores.data(), ScoreType::fp32, 1, 7), .k = 7, .indices = indices.data()});
  CHECK(indices == std::array{2, 4, 1, 0, 3, 6, 5});
}

TEST_CASE("top-k takes any strides and a length for each row") {
  const Axes shape{2, 2, 2, 40};
  for (const Axes& strides : {Axes{160, 80, 40, 1}, Axes{1, 2, 4, 8}, Axes{-500, 0, 130, -3}, Axes{4, 2, 1, 0},
                              Axes{int64_t{1} << 31, 80, 40, 1}}) {
    CAPTURE(strides);
    HostTensor scores(DataType::bf16, shape, strides, 1);
    scores.fill_normal(2, 1);
    check_topk(scores, 9);
    check_topk(scores, 9, {40, 0, 1, 8, 9, 10, -5, INT32_MAX});
  }
}

TEST_CASE("int8 scores are signed, and short rows are filled with -128") {
  const std::array<int8_t, 10> scores{-128, 127, -1, 0, 127, -128, 5, 127, 127, 127};
  const std::array<int64_t, 2> lengths{int64_t{1} << 32, 2};
  std::array<int8_t, 8> values{};
  std::array<int32_t, 8> indices{};
  topk_on_cpu({ScoreRows::matrix(scores.data(), ScoreType::int8, 2, 5), 4, true, lengths.data(), values.data(),
               indices.data()});
  CHECK(values == std::array<int8_t, 8>{127, 127, 0, -1, 5, -128, -128, -128});
  CHECK(indices == std::array{1, 4, 3, 2, 1, 0, -1, -1});
}

TEST_CASE("a row of over a million scores keeps its first ties") {
  std::vector<float> scores((1 << 20) + 3, 1);
  scores.back() = std::nextafter(1.0F, 2.0F);
  Indices indices(70'000);
  topk_on_cpu({.scores = ScoreRows::matrix(scores.data(), ScoreType::fp32, 1, std::ssize(scores)),
               .k = std::ssize(indices),
               .indices = indices.data()});
  Indices wanted(indices.size(), std::ssize(scores) - 1);
  std::iota(wanted.begin() + 1, wanted.end(), 0);
  CHECK(std::ranges::equal(indices, wanted));
}

TEST_CASE("recall counts the exact scores that an early stop finds, and takes equal ones for each other") {
  const std::array<float, 12> scores{1.0F, 1.1F, 1.2F, 1.9F, 1.5F, 1.5F, 1.5F, 1.5F, 3.0F, 9.0F, 9.0F, 9.0F};
  const std::array lengths{4, 4, 1};
  TopkArguments arguments{
      .scores = ScoreRows::matrix(scores.data(), ScoreType::fp32, 3, 4), .k = 2, .lengths = lengths.data()};
  CHECK(topk_recall(arguments) == 1);
  arguments.steps = 1;
  CHECK(topk_recall(arguments) == 4.0 / 5);
  arguments.steps = 0;
  CHECK(topk_recall(arguments) == 3.0 / 5);
}

TEST_CASE("bad arguments to top-k are refused by name") {
  std::array<float, 9> memory{};
  std::array<int32_t, 8> indices{};
  const auto refuses = [&](const char* message, const std::function<void(TopkArguments&)>& change) {
    TopkArguments arguments{
        .scores = ScoreRows::matrix(memory.data(), ScoreType::fp32, 1, 8), .k = 2, .indices = indices.data()};
    change(arguments);
    CHECK_THROWS_WITH(topk_on_cpu(arguments), Contains(message));
  };
  refuses("k is 9, but it must be from 0 to the 8 columns", [](auto& given) { given.k = 9; });
  refuses("steps is -1", [](auto& given) { given.steps = -1; });
  refuses("k is -1", [](auto& given) { given.k = -1; });
  refuses("scores has the shape [1, 1, -1, 8]", [](auto& given) { given.scores.shape[2] = -1; });
  refuses("Use 64-bit ones", [](auto& given) { given.scores.shape[3] = int64_t{1} << 31; });
  refuses("scores is null", [](auto& given) { given.scores.data = nullptr; });
  refuses("indices is null", [](auto& given) { given.indices = {}; });
  refuses("values is not aligned", [&](auto& given) { given.values = reinterpret_cast<char*>(memory.data()) + 2; });
}
