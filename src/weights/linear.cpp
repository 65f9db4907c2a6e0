// The product as sparse tensor cores form it: each stored value meets the lifted input that its position picks.
#include "weights/linear.hpp"

#include <Eigen/Core>
#include <algorithm>

#include "cpu/arguments.hpp"
#include "cpu/elements.hpp"
#include "support/math.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"
#include "weights/layout.hpp"
#include "weights/numbers.hpp"

namespace ziggs {
namespace {

constexpr int tile_tokens = 32;
constexpr int64_t tile_rows = 256;
/// So many int8 products stay below 2^24, where a float counts exactly. Runs are added up in doubles.
constexpr int64_t run_products = 512;

template <class Number>
using TokenLanes = Eigen::Array<Number, tile_tokens, 1>;

struct LiftedTile {
  Eigen::Array<float, tile_tokens, Eigen::Dynamic> inputs;
  TokenLanes<double> scales = TokenLanes<double>::Ones();
};

LiftedTile lift_tile(const WeightLayout& layout, const ConstTensor& x, int64_t first_token, int64_t tokens) {
  Eigen::ArrayXf lifted(layout.windows() * window_columns);
  std::vector<float> token(layout.columns);
  LiftedTile tile;
  tile.inputs.setZero(tile_tokens, lifted.size());
  for (int64_t lane = 0; lane < tokens; ++lane) {
    read_row(x, 0, 0, first_token + lane, token);
    tile.scales[lane] = lift_token(layout, token, {lifted.data(), static_cast<size_t>(lifted.size())});
    tile.inputs.row(lane) = lifted.transpose();
  }
  return tile;
}

TokenLanes<double> row_sums(const LiftedTile& tile, std::span<const float> values, const uint8_t* positions) {
  TokenLanes<double> sums = TokenLanes<double>::Zero();
  for (size_t first = 0; first < values.size(); first += run_products) {
    TokenLanes<float> run = TokenLanes<float>::Zero();
    for (size_t slot = first; slot < std::min<size_t>(first + run_products, values.size()); ++slot) {
      run += values[slot] * tile.inputs.col(slot / window_weights * window_columns + position_of(positions, slot));
    }
    sums += run.cast<double>();
  }
  return sums;
}

}  // namespace

void check_arguments(const PackedLinearArguments& arguments, const WeightLayout& layout) {
  const auto& [x, bias, out] = arguments;
  const int64_t tokens = std::max<int64_t>(x.shape[2], 0);
  check_tensor("x", x, {1, 1, tokens, layout.columns}, is_quantised(layout.type) ? x.dtype : data_type_of(layout.type));
  if (bias.shape != Axes{}) check_tensor("bias", bias, {1, 1, 1, layout.rows}, bias.dtype);
  check_tensor("out", out, {1, 1, tokens, layout.rows}, out.dtype);
  check_no_overlap("out", out);
}

float lift_token(const WeightLayout& layout, std::span<float> token, std::span<float> lifted) {
  const float scale = is_quantised(layout.type) ? quantise_row(layout.type, token) : 1;
  auto next = lifted.begin();
  for_each_window(layout, [&](int64_t start) {
    for (int64_t column = start; column < start + window_columns; ++column) {
      *next++ = column < layout.columns ? token[column] : 0;
    }
  });
  return scale;
}

void packed_linear_on_cpu(const PackedView& weights, const PackedLinearArguments& arguments) {
  const RowBytes bytes = checked_row_bytes(weights);
  const WeightLayout& layout = weights.layout;
  check_arguments(arguments, layout);
  if (reinterpret_cast<uintptr_t>(weights.values.data()) % weight_bytes(layout.type) != 0) {
    refuse("the weights' values are not aligned to their elements.");
  }
  const Tensor& out = arguments.out;
  std::vector<float> bias(layout.rows);
  if (arguments.bias.shape != Axes{}) read_row(arguments.bias, 0, 0, 0, bias);

  parallel_for(ceil_div(out.shape[2], tile_tokens), [&](int64_t token_tile) {
    const int64_t first_token = token_tile * tile_tokens;
    const int64_t tokens = std::min<int64_t>(tile_tokens, out.shape[2] - first_token);
    const LiftedTile tile = lift_tile(layout, arguments.x, first_token, tokens);
    parallel_for(ceil_div(layout.rows, tile_rows), [&](int64_t row_tile) {
      std::vector<float> values(layout.windows() * window_weights);
      for (int64_t row = row_tile * tile_rows; row < std::min((row_tile + 1) * tile_rows, layout.rows); ++row) {
        decode_row(layout.type, &weights.values[row * bytes.values], values);
        const double scale = weights.scales.empty() ? 1 : weights.scales[row];
        const TokenLanes<double> results =
            row_sums(tile, values, &weights.positions[row * bytes.positions]) * tile.scales * scale + double{bias[row]};
        for (int64_t lane = 0; lane < tokens; ++lane) {
          write_element(out, out.offset(0, 0, first_token + lane) + row * out.strides[3],
                        static_cast<float>(results[lane]));
        }
      }
    });
  });
}

}  // namespace ziggs
