#include "weights/linear.hpp"

#include <algorithm>
#include <catch2/catch.hpp>
#include <cfloat>
#include <cmath>

#include "cpu/elements.hpp"
#include "tests/support/tensor.hpp"
#include "tests/weights/matrices.hpp"
#include "weights/layout.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

HostTensor tensor_of(DataType dtype, int64_t tokens, const std::vector<float>& values) {
  HostTensor tensor(dtype, {1, 1, tokens, std::ssize(values) / tokens});
  for (int64_t at = 0; at < std::ssize(values); ++at) write_element(tensor.view, at, values[at]);
  return tensor;
}

std::vector<float> product(const PackedWeights& weights, const HostTensor& x, const ConstTensor& bias = {}) {
  const HostTensor out(DataType::fp32, {1, 1, x.view.shape[2], weights.layout.rows});
  packed_linear_on_cpu(weights, {x.view, bias, out.view});
  return out.values();
}

PackedWeights random_weights(WeightType given, const WeightLayout& layout) {
  const TestMatrix matrix(given, layout.rows, random_floats(layout.rows * layout.columns, 1));
  return pack_weights(matrix, {.group = layout.group, .prune = true, .type = layout.type}).weights;
}

}  // namespace

TEST_CASE("lifting repeats the inputs that windows share") {
  std::vector<float> token{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  std::vector<float> lifted(24, NAN);
  CHECK(lift_token({1, 11, 8, WeightType::bf16}, token, lifted) == 1);
  CHECK(lifted == std::vector<float>{1, 2, 3, 4, 3, 4, 5, 6, 5, 6, 7, 8, 9, 10, 11, 0, 11, 0, 0, 0, 0, 0, 0, 0});
}

TEST_CASE("a token's scale is right at every magnitude") {
  const WeightType type = GENERATE(WeightType::int8, WeightType::fp8);
  const float limit = type == WeightType::int8 ? 127 : 448;
  for (int exponent = -149; exponent <= 127; ++exponent) {
    for (const float fraction : {1.0F, 1.4F, 2 - FLT_EPSILON}) {
      const float largest = std::ldexp(fraction, exponent);
      const std::vector<float> given{-largest, largest * 0.7F, largest * 0.01F, 0};
      std::vector<float> token = given;
      const double scale = quantise_row(type, token);
      CAPTURE(name_of(type), largest, scale);
      // No coarser than it has to be, and yet nothing is clipped.
      REQUIRE(scale <= largest / double{limit} * (1 + FLT_EPSILON) + FLT_TRUE_MIN);
      for (size_t at = 0; at < given.size(); ++at) {
        const double half_step =
            type == WeightType::int8 ? scale / 2 : std::max(std::abs(given[at]) / 16.0, scale / 1024);
        REQUIRE(std::abs(token[at] * scale - given[at]) <= half_step * 1.0001);
      }
    }
  }
}

TEST_CASE("a token of zeros gives the bias, and one that is not finite harms no other") {
  const WeightType type = GENERATE(WeightType::int8, WeightType::fp8);
  const PackedWeights weights = pack_weights(TestMatrix(type, 1, {2, 0})).weights;
  const HostTensor x = tensor_of(DataType::fp32, 4, {0, -0.0F, NAN, 1, 1, INFINITY, 3, 0});
  const std::vector<float> out = product(weights, x, tensor_of(DataType::bf16, 1, {5}).view);
  CHECK(out[0] == 5);
  CHECK((std::isnan(out[1]) && std::isnan(out[2])));
  CHECK(out[3] == Approx(11));
  CHECK(product(weights, tensor_of(DataType::fp32, 1, {3 * FLT_TRUE_MIN, 0}))[0] == 6 * FLT_TRUE_MIN);
}

TEST_CASE("int8 is the dense integer product") {
  for (int group = 4; group <= 16; group += 2) {
    const int64_t columns = 1001;
    const PackedWeights weights = random_weights(WeightType::int8, {5, columns, group, WeightType::int8});
    const std::vector<float> dense = floats_of(WeightType::int8, unpack_weights(weights));
    std::vector<float> x = random_floats(18 * columns, 2);
    for (float& input : x) input = std::rint(input);
    std::vector<float> expected;
    for (int64_t token = 0; token < 18; ++token) {
      x[token * columns + token] = 127;  // The scale is then 1.
      for (int64_t row = 0; row < 5; ++row) {
        int sum = 0;
        for (int64_t at = 0; at < columns; ++at) sum += std::lrint(x[token * columns + at] * dense[row * columns + at]);
        expected.push_back(sum);
      }
    }
    CHECK(product(weights, tensor_of(DataType::bf16, 18, x)) == expected);
  }
}

TEST_CASE("int8 sums stay exact past 32 bits") {
  constexpr int64_t columns = 200'001;
  const TestMatrix matrix(WeightType::int8, 1, std::vector<float>(columns, -127));
  const PackedWeights weights = pack_weights(matrix, {.prune = true}).weights;
  constexpr int64_t sum = -127 * 127 * (columns / 8 * 6 + 1);
  static_assert(sum < INT32_MIN);
  // The bias takes away all but the low bits, which a float could not show beside the high ones.
  const auto high_bits = static_cast<float>(sum);
  const HostTensor x = tensor_of(DataType::fp16, 1, std::vector<float>(columns, 127));
  CHECK(product(weights, x, tensor_of(DataType::fp32, 1, {-high_bits}).view)[0] == sum - std::llrint(high_bits));
}

TEST_CASE("every type is within rounding of the dense product in float64") {
  const WeightType type = GENERATE(from_range(all_weight_types));
  const auto [tokens, rows, columns, group] = GENERATE(table<int64_t, int64_t, int64_t, int>(
      {{1, 1, 1, 16}, {33, 259, 13, 8}, {3, 4, 1500, 6}, {65, 5, 64, 4}, {2, 3, 41, 14}}));
  CAPTURE(name_of(type), tokens, rows, columns, group);
  const DataType dtype = is_quantised(type) ? DataType::fp16 : data_type_of(type);
  const PackedWeights weights = random_weights(WeightType::fp32, {rows, columns, group, type});
  const std::vector<float> dense = floats_of(type, unpack_weights(weights));
  HostTensor x(dtype, {1, 1, tokens, columns}, {0, 0, 1, -tokens});
  x.fill_normal(3, 0.1F);
  const HostTensor bias = tensor_of(dtype, 1, random_floats(rows, 4));
  const HostTensor narrow(dtype, {1, 1, tokens, rows}, {0, 0, 1, tokens + 1});
  packed_linear_on_cpu(weights, {x.view, bias.view, narrow.view});
  std::vector<float> out = product(weights, x, bias.view);

  double worst = 0;
  for (int64_t token = 0; token < tokens; ++token) {
    std::vector<float> inputs = x.row(0, 0, token);
    const double token_scale = is_quantised(type) ? quantise_row(type, inputs) : 1;
    for (int64_t row = 0; row < rows; ++row) {
      const double scale = token_scale * (is_quantised(type) ? weights.scales.at(row) : 1);
      double sum = read_element(bias.view, row);
      double magnitude = std::abs(sum);
      for (int64_t at = 0; at < columns; ++at) {
        sum += scale * inputs[at] * dense[row * columns + at];
        magnitude += std::abs(scale * inputs[at] * dense[row * columns + at]);
      }
      const double error = std::abs(out[token * rows + row] - sum) / magnitude;
      worst = std::max(worst, std::isnan(error) ? 1 : error);
    }
  }
  CHECK(worst <= 4 * FLT_EPSILON);
  for (float& value : out) value = rounded(dtype, value);
  CHECK(narrow.values() == out);
}

TEST_CASE("tensors that do not fit the weights are refused") {
  PackedWeights weights = random_weights(WeightType::bf16, {3, 10});
  const HostTensor x(DataType::bf16, {1, 1, 2, 10});
  CHECK_THROWS_WITH(product(weights, HostTensor(DataType::fp32, x.view.shape)), Contains("x is fp32"));
  CHECK_THROWS_WITH(product(weights, HostTensor(DataType::bf16, {1, 1, 2, 12})), Contains("x has the shape"));
  CHECK_THROWS_WITH(product(weights, x, x.view), Contains("bias has the shape"));
  CHECK_THROWS_WITH(packed_linear_on_cpu(weights, {.x = x.view, .out = x.view}), Contains("out has the shape"));
  const HostTensor one_row(DataType::bf16, {1, 1, 2, 3}, {0, 0, 0, 1});
  CHECK_THROWS_WITH(packed_linear_on_cpu(weights, {.x = x.view, .out = one_row.view}), Contains("elements overlap"));
  CHECK(product(weights, HostTensor(DataType::bf16, {1, 1, 0, 10})).empty());
  weights.positions.pop_back();
  CHECK_THROWS_WITH(product(weights, x), Contains("positions take 8 bytes"));
}
