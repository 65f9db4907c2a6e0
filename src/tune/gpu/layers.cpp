#include "tune/layers.hpp"

#include <algorithm>
#include <cmath>
#include <random>

#include "cpu/elements.hpp"
#include "ops/packed_linear.hpp"
#include "tune/gpu/dense.hpp"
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

std::vector<float> normal_values(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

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
    const std::vector<float> dense = normal_values(row_period * layout.columns, 1);
    const PackedWeights period =
        pack_weights({std::as_bytes(std::span(dense)), row_period, layout.columns, WeightType::fp32},
                     {layout.group, true, layout.type})
            .weights;
    const auto whole = [&](const auto& array) { return repeated(array, row_period, layout.rows); };
    packed_ = DeviceBuffer::holding(
        device,
        arrange_weights(PackedWeights{layout, whole(period.values), whole(period.positions), whole(period.scales)}));
    dense_ = DeviceBuffer::holding(device, whole(unpack_weights(period)));

    std::vector<uint16_t> x(token_period * layout.columns);
    write_row(rows(x.data(), 1, x.size()), 0, 0, 0, normal_values(x.size(), 2));
    x_ = DeviceBuffer::holding(device, repeated(x, token_period, most_tokens));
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
    out_.fill(0xff);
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

class LayerTrial : public Trial {
 public:
  LayerTrial(const ColdTimer& timer, std::function<void()> run, std::function<void()> check)
      : timer_(timer), run_(std::move(run)), check_(std::move(check)) {}

  void check() override { check_(); }
  std::vector<double> time(int runs) override { return timer_.time(run_, runs); }

 private:
  const ColdTimer& timer_;
  std::function<void()> run_;
  std::function<void()> check_;
};

Candidate candidate_of(std::string name, const ColdTimer& timer, const std::function<void()>& run,
                       const std::function<void()>& check) {
  return {std::move(name), [=, &timer] { return Prepared{.trial = std::make_unique<LayerTrial>(timer, run, check)}; }};
}

std::vector<CandidateResult> race(const std::vector<Candidate>& candidates, const Progress& progress) {
  Search search(progress);
  search.add(candidates);
  search.confirm_leaders();
  static_cast<void>(search.winner());  // It throws if there is none.
  return search.results();
}

/// The two winners run once more in turns, so that they meet the same clocks.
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
    const auto both = race({best, ways[rank_candidates(race(ways, progress)).front()]}, progress);
    for (const CandidateResult& result : both) {
      if (!result.competes()) fail(result.failure);
    }
    tuned.microseconds = both[0].microseconds();
    tuned.dense_us = both[1].microseconds();
    tuned.dense_name = both[1].name;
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
    const auto results = race(candidates, progress);
    const size_t winner = rank_candidates(results).front();
    TunedLayer tuned{{device.target.name, layout, tokens, choices[winner]}, results[winner].microseconds()};
    for (const CandidateResult& result : results) {
      if (!result.competes()) tuned.failures.push_back(concat(result.name, " failed: ", result.failure));
    }
    set_against_dense(device, layer, timer, candidates[winner], progress, tuned);
    report(tuned);
  }
}

}  // namespace ziggs
