// These need a GPU. They compare with the CPU's product, which tests/weights/ compares with the dense one.
#include "ops/packed_linear.hpp"

#include <bit>
#include <catch2/catch.hpp>
#include <cmath>
#include <numeric>

#include "tests/ops/mirror.hpp"
#include "tests/weights/matrices.hpp"
#include "weights/layout.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

constexpr std::array gpu_types{WeightType::bf16, WeightType::fp16, WeightType::int8, WeightType::fp8};

/// The card's own source, or the sm_80 source within the least shared memory.
Target target_for(bool own) {
  Target target = open_device().target;
  if (!own) {
    target.arch = std::min(target.arch, 89);
    target.smem_bytes = std::min(target.smem_bytes, find_target("l40s").smem_bytes);
  }
  return target;
}

bool card_lacks(WeightType type) { return type == WeightType::fp8 && open_device().target.arch < 89; }

DataType input_type(WeightType type) { return type == WeightType::fp16 ? DataType::fp16 : DataType::bf16; }

PackedWeights random_weights(const WeightLayout& layout) {
  std::vector<float> values = random_floats(layout.rows * layout.columns, 1);
  for (float& value : values) value /= 1024;
  return pack_weights(TestMatrix(WeightType::fp32, layout.rows, values), {layout.group, true, layout.type}).weights;
}

/// A product's tensors, and what the CPU makes of them.
struct Product {
  Product(const PackedWeights& packed, HostTensor tokens, HostTensor results, std::optional<HostTensor> added = {})
      : problem{packed.layout, tokens.view.dtype, results.view.dtype},
        weights(DeviceBuffer::holding(open_device(), arrange_weights(packed))),
        x(std::move(tokens)),
        out(std::move(results)),
        bias(std::move(added)) {
    const HostTensor wide(DataType::fp32, out.view.shape);
    packed_linear_on_cpu(packed, {x.view, bias ? bias->view : Tensor(), wide.view});
    expected = wide.values();
  }

  /// The output and the workspace start as NaN.
  std::vector<float> run(const GpuPackedLinear& plan, std::optional<TileChoice> choice = {}) {
    out.fill([](auto...) { return NAN; });
    const Mirror on_x(x.view);
    const Mirror on_out(out.view);
    const std::optional<Mirror> on_bias = bias ? std::optional<Mirror>(bias->view) : std::nullopt;
    const PackedLinearArguments arguments{on_x.view(), on_bias ? on_bias->view() : Tensor(), on_out.view()};
    const DeviceBuffer workspace(open_device(), plan.workspace_bytes(arguments, choice));
    workspace.fill(0xff);
    plan.run({weights.data<std::byte>(), weights.bytes()}, arguments, {workspace.data(), workspace.bytes()}, nullptr,
             choice);
    on_out.copy_back();
    return out.values();
  }

  /// The largest error beyond the output's rounding, over the typical result. It is NaN if any result is.
  [[nodiscard]] double excess(const std::vector<float>& results) const {
    const double rounding = problem.out == DataType::bf16 ? 0x1p-8 : problem.out == DataType::fp16 ? 0x1p-11 : 0x1p-23;
    double largest = 0;
    double squares = 0;
    for (size_t at = 0; at < expected.size(); ++at) {
      if (std::isnan(results[at])) return NAN;
      largest = std::max(largest, std::abs(results[at] - expected[at]) - rounding * std::abs(expected[at]));
      squares += expected[at] * expected[at];
    }
    return largest / std::sqrt(squares / static_cast<double>(expected.size()));
  }

  /// Hopper keeps about 14 bits of a sum of fp8 products.
  [[nodiscard]] double tolerance() const {
    return problem.layout.type == WeightType::int8 ? 1e-6 : problem.layout.type == WeightType::fp8 ? 1e-2 : 2e-5;
  }

  PackedLinearProblem problem;
  DeviceBuffer weights;
  HostTensor x;
  HostTensor out;
  std::optional<HostTensor> bias;
  std::vector<float> expected;
};

HostTensor normal(HostTensor tensor) {
  tensor.fill_normal(2, 1);
  return tensor;
}

Product random_product(const WeightLayout& layout, int64_t tokens) {
  const DataType dtype = input_type(layout.type);
  return {random_weights(layout),
          normal({dtype, {1, 1, tokens, layout.columns}}),
          {dtype, {1, 1, tokens, layout.rows}},
          normal({dtype, {1, 1, 1, layout.rows}})};
}

}  // namespace

TEST_CASE("packed weights match the CPU with every shape of tile, whole or split") {
  const WeightType type = GENERATE(from_range(gpu_types));
  Target target = target_for(GENERATE(true, false));
  if (card_lacks(type)) return;
  // So few thread blocks each take several tiles.
  target.multiprocessors = 6;
  // The tokens end within either block's share of a pair's tile, or just between the two.
  Product product = random_product({584, 1048, 8, type}, GENERATE(201, 192));
  const GpuPackedLinear plan(open_device(), target, product.problem);
  for (const packed::TileShape& tile : tile_shapes(target)) {
    for (const int pieces : {1, 7}) {
      const TileChoice choice{tile, pieces};
      INFO(name_of(type) << " on sm_" << target.arch << ", " << name_of(choice));
      const std::vector<float> results = product.run(plan, choice);
      CHECK(product.excess(results) <= product.tolerance());
      if (pieces > 1) CHECK((product.run(plan, choice) == results));
    }
  }
}

TEST_CASE("packed weights match the CPU for every pattern and odd sizes") {
  const WeightType type = GENERATE(WeightType::bf16, WeightType::int8);
  const int group = GENERATE(4, 6, 8, 10, 12, 14, 16);
  const auto [rows, columns, tokens] =
      GENERATE(table<int, int, int>({{1, 1, 1}, {67, 333, 19}, {8, 40008, 3}, {24, 200, 140}}));
  INFO(name_of(type) << " at " << pattern_name(group) << ", " << rows << " x " << columns);
  Product product = random_product({rows, columns, group, type}, tokens);
  const GpuPackedLinear plan(open_device(), open_device().target, product.problem);
  CHECK(product.excess(product.run(plan)) <= product.tolerance());
}

TEST_CASE("packed int8 weights give the dense integer product for every legal group") {
  const int group = GENERATE(4, 6, 8, 10, 12, 14, 16);
  const int rows = 1 << (group / 2);
  const int columns = rows * group;
  constexpr int tokens = 3;
  std::vector<float> dense = random_floats(size_t{1} * rows * columns, 3);
  for (size_t at = 0; at < dense.size(); ++at) {
    const size_t kept = at / group;
    dense[at] = std::popcount(kept) <= group - 2 && (kept >> at % group & 1) != 0 ? std::rint(dense[at]) : 0;
  }
  HostTensor x(DataType::bf16, {1, 1, tokens, columns});
  // Each token reaches 127, so its scale is 1.
  x.fill([at = 0](auto...) mutable { return static_cast<float>(at++ % 3 == 0 ? 127 : at * 89 % 255 - 127); });
  const std::vector<float> inputs = x.values();
  std::vector<float> exact;
  for (int at = 0; at < tokens * rows; ++at) {
    const float* token = &inputs[size_t{1} * (at / rows) * columns];
    exact.push_back(
        static_cast<float>(std::inner_product(token, token + columns, &dense[size_t{1} * (at % rows) * columns], 0.0)));
  }
  Product product(pack_weights(TestMatrix(WeightType::int8, rows, dense), {group}).weights, x,
                  {DataType::fp32, {1, 1, tokens, rows}});
  CHECK((product.run({open_device(), open_device().target, product.problem}) == exact));
}

TEST_CASE("packed weights quantise tokens to the CPU's bits, however small or large") {
  const WeightType type = GENERATE(WeightType::int8, WeightType::fp8);
  const DataType dtype = GENERATE(DataType::fp32, DataType::bf16, DataType::fp16);
  const Target target = open_device().target;
  if (card_lacks(type)) return;
  constexpr int side = 256;
  std::vector<float> identity(size_t{side} * side);
  for (size_t at = 0; at < identity.size(); at += side + 1) identity[at] = 1;
  // From tokens of zeros, through the subnormals, to some that hold infinities.
  constexpr int tokens = 290;
  HostTensor x(dtype, {1, 1, tokens, side});
  const std::vector<float> values = random_floats(size_t{tokens} * side, 4);
  x.fill([next = values.begin()](int64_t, int64_t, int64_t token) mutable {
    return token == tokens - 1 ? NAN : std::ldexp(*next++, static_cast<int>(token) - 160);
  });
  Product product(pack_weights(TestMatrix(type, side, identity)).weights, x, {DataType::fp32, {1, 1, tokens, side}});
  const std::vector<float> results = product.run({open_device(), target, product.problem});
  const auto same = [](float one, float other) { return one == other || (std::isnan(one) && std::isnan(other)); };
  const auto [got, wanted] = std::ranges::mismatch(results, product.expected, same);
  if (got != results.end()) FAIL("token " << (got - results.begin()) / side << " has " << *got << " for " << *wanted);
  CHECK(results.front() == 0);
  CHECK(std::isnan(results.back()));
}

TEST_CASE("packed weights take tensors with any strides and types") {
  const WeightType type = GENERATE(WeightType::bf16, WeightType::int8);
  const Target target = target_for(GENERATE(true, false));
  const DataType wide = GENERATE(DataType::bf16, DataType::fp32);
  constexpr int rows = 136;
  constexpr int columns = 264;
  constexpr int tokens = 37;
  const auto [token_stride, stride, skew] =
      GENERATE(table<int, int, int>({{400, 1, 0}, {400, 1, 1}, {1, 40, 0}, {-600, -2, 0}}));
  const Axes strides{0, 0, token_stride, stride};
  Product product(random_weights({rows, columns, 8, type}),
                  normal({is_quantised(type) ? wide : DataType::bf16, {1, 1, tokens, columns}, strides, skew}),
                  {wide, {1, 1, tokens, rows}, strides, skew},
                  normal({wide == DataType::fp32 ? wide : DataType::fp16, {1, 1, 1, rows}, strides, skew}));
  CHECK(product.excess(product.run({open_device(), target, product.problem})) <= product.tolerance());
}

TEST_CASE("a packed plan refuses what does not fit it") {
  const Product product = random_product({8, 16, 8, WeightType::int8}, 3);
  const PackedLinearPlan plan(product.problem);
  const std::span weights(product.weights.data<const std::byte>(), product.weights.bytes());
  PackedLinearArguments arguments{.x = product.x.view, .out = product.out.view};
  CHECK_THROWS_WITH(plan.run(weights, arguments, {}, nullptr), Contains("the workspace has 0 bytes"));
  CHECK_THROWS_WITH(plan.run(weights.subspan(16), arguments, {}, nullptr), Contains("arrange_weights gives"));
  arguments.x.shape[2] = arguments.out.shape[2] = 0;
  CHECK(plan.workspace_bytes(arguments) == 0);
  CHECK_NOTHROW(plan.run(weights, arguments, {}, nullptr));
  CHECK_THROWS_WITH(PackedLinearPlan({.layout = {8, 16, 8, WeightType::fp16}}),
                    "the weights are fp16, so x must be too.");
}
