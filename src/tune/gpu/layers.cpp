#include "tune/layers.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/elements.hpp"
#include "ops/packed_linear.hpp"
#include "tune/gpu/dense.hpp"
#include "tune/gpu/inputs.hpp"
#include "tune/gpu/timer.hpp"
#include "weights/layout.hpp"

namespace ziggs {
namespace {

/// Rows and tokens repeat with these periods, which share no factor with a tile's sides. So the CPU can afford to know
/// the whole output.
constexpr int64_t row_period = 131;
constexpr int64_t token_period = 37;
constexpr int64_t checked_tokens = 24;
/// Over the norm of a token's outputs.
constexpr double tolerance = 0.02;
/// Choices that the model puts so far behind its best are not timed.
constexpr double hopeless_ratio = 2;

template <class Element>
std::vector<Element> repeated(const std::vector<Element>& period, int64_t period_rows, int64_t rows) {
  std::vector<Element> all(period.size() / period_rows * rows);
  for (size_t done = 0; done < all.size(); done += period.size()) {
    std::copy_n(period.begin(), std::min(period.size(), all.size() - done), all.begin() + done);
  }
  return all;
}

/// A layer of random weights on the card, packed and dense, with room for the most tokens.
class RandomLayer {
 public:
  RandomLayer(const Device& device, const WeightLayout& layout, int64_t most_tokens)
      : layout_(layout),
        dtype_(layout.type == WeightType::fp16 ? DataType::fp16 : DataType::bf16),
        expected_(token_period * row_period),
        out_(device, most_tokens * layout.rows * sizeof(float)) {
    const std::vector<std::byte> dense = normal_elements(WeightType::fp32, row_period * layout.columns, 1);
    const PackedWeights period =
        pack_weights({dense, row_period, layout.columns, WeightType::fp32}, {layout.group, true, layout.type}).weights;
    const auto whole = [&](const auto& array) { return repeated(array, row_period, layout.rows); };
    packed_ = DeviceBuffer::holding(
        device,
        arrange_weights(PackedWeights{layout, whole(period.values), whole(period.positions), whole(period.scales)}));
    dense_ = periodic_buffer(device, unpack_weights(period), row_period, layout.rows);

    std::vector<std::byte> x = normal_elements(number_type_of(dtype_), token_period * layout.columns, 2);
    x_ = periodic_buffer(device, x, token_period, most_tokens);
    packed_linear_on_cpu(
        period, {.x = rows(x.data(), token_period, layout.columns),
                 .out = Tensor::contiguous(expected_.data(), DataType::fp32, {1, 1, token_period, row_period})});
  }

  [[nodiscard]] PackedLinearProblem problem() const { return {layout_, dtype_, dtype_}; }
  [[nodiscard]] std::span<const std::byte> packed() const { return {packed_.data<std::byte>(), packed_.bytes()}; }
  [[nodiscard]] const void* dense() const { return dense_.data(); }
  [[nodiscard]] PackedLinearArguments arguments(int64_t tokens) const {
    return {.x = rows(x_.data(), tokens, layout_.columns), .out = rows(out_.data(), tokens, layout_.rows)};
  }

  void check(const std::function<void()>& run, int64_t tokens) const {
    out_.fill(poison);
    run();
    std::vector<uint16_t> bits(layout_.rows);
    std::vector<float> results(layout_.rows);
    for (int64_t sample = 0; sample < checked_tokens; ++sample) {
      const int64_t token = sample * (tokens - 1) / (checked_tokens - 1);
      out_.download(std::as_writable_bytes(std::span(bits)), token * layout_.rows * sizeof(uint16_t));
      read_row(rows(bits.data(), 1, layout_.rows), 0, 0, 0, results);
      double error = 0;
      double norm = 0;
      for (int64_t row = 0; row < layout_.rows; ++row) {
        const double expected = expected_[token % token_period * row_period + row % row_period];
        error += (results[row] - expected) * (results[row] - expected);
        norm += std::max(expected * expected, 1.0);
      }
      if (!(error <= tolerance * tolerance * norm)) fail("token ", token, " is off by ", std::sqrt(error / norm), ".");
    }
  }

 private:
  [[nodiscard]] Tensor rows(void* data, int64_t count, int64_t columns) const {
    return Tensor::contiguous(data, dtype_, {1, 1, count, columns});
  }

  WeightLayout layout_;
  DataType dtype_;
  std::vector<float> expected_;
  DeviceBuffer packed_;
  DeviceBuffer dense_;
  DeviceBuffer x_;
  DeviceBuffer out_;
};

Candidate candidate_of(std::string name, const ColdTimer& timer, const std::function<void()>& run,
                       const std::function<void()>& check) {
  return {std::move(name), [=, &timer] { return timer.trial(run, check); }};
}

void set_against_dense(const Device& device, const RandomLayer& layer, const ColdTimer& timer, const Candidate& best,
                       const Progress& progress, TunedLayer& tuned) {
  const PackedLinearArguments arguments = layer.arguments(tuned.tiles.tokens);
  try {
    const DenseLayer dense(device, tuned.tiles.layout, arguments.x.dtype, tuned.tiles.tokens);
    std::vector<Candidate> ways;
    for (size_t way = 0; way < dense.ways(); ++way) {
      const auto run = [&, way] { dense.run(way, layer.dense(), arguments.x.data, arguments.out.data, nullptr); };
      ways.push_back(candidate_of(dense.name(way), timer, run, run));
    }
    const Verdict fastest = race(ways, progress);
    const auto [packed_us, dense_us] = duel(best, ways[fastest.winner], progress);
    tuned.microseconds = packed_us;
    tuned.dense_us = dense_us;
    tuned.dense_name = fastest.name;
  } catch (const Error& error) {
    tuned.dense_name = error.what();
  }
}

}  // namespace

void tune_layer(const WeightLayout& layout, std::span<const int64_t> token_counts, const Progress& progress,
                const std::function<void(const TunedLayer&)>& report) {
  const Device& device = open_device();
  progress("making random weights");
  const RandomLayer layer(device, layout, std::ranges::max(token_counts));
  progress("compiling");
  const GpuPackedLinear plan(device, device.target, layer.problem());
  const TilePlanner& planner = plan.planner();
  const ColdTimer timer(device);
  for (const int64_t tokens : token_counts) {
    const PackedLinearArguments arguments = layer.arguments(tokens);
    const double limit_us = hopeless_ratio * planner.modelled_us(planner.best_choice(tokens), tokens);
    std::vector<TileChoice> choices = planner.choices(tokens);
    std::erase_if(choices, [&](const TileChoice& choice) { return planner.modelled_us(choice, tokens) > limit_us; });
    size_t bytes = 0;
    for (const TileChoice& choice : choices) bytes = std::max(bytes, plan.workspace_bytes(arguments, choice));
    const DeviceBuffer workspace(device, bytes);

    std::vector<Candidate> candidates;
    for (const TileChoice& choice : choices) {
      const auto run = [&, choice] { plan.run(layer.packed(), arguments, {workspace.data(), bytes}, nullptr, choice); };
      candidates.push_back(candidate_of(name_of(choice), timer, run, [&, run] { layer.check(run, tokens); }));
    }
    const Verdict verdict = race(candidates, progress);
    TunedLayer tuned{.tiles = {device.target.name, layout, tokens, choices[verdict.winner]},
                     .microseconds = verdict.microseconds,
                     .failures = verdict.failures};
    set_against_dense(device, layer, timer, candidates[verdict.winner], progress, tuned);
    report(tuned);
  }
}

}  // namespace ziggs
