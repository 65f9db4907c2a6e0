// These need a GPU.
#include "ops/experts.hpp"

#include <catch2/catch.hpp>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <random>

#include "cpu/elements.hpp"
#include "tests/support/tensor.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

/// Normal values on the device and on the host. On the device, NaN lies between the rows and between the experts.
struct Matrices {
  Matrices(DataType dtype, int64_t experts, int64_t rows, int64_t columns, uint64_t seed, float deviation,
           int64_t gap = 8)
      : host(dtype, {1, experts, rows, columns}) {
    host.fill_normal(seed, deviation);
    values = host.values();
    const int64_t row_stride = columns + 8;
    const int64_t expert_stride = rows * row_stride + gap;
    memory = DeviceBuffer(open_device(), 2 * (experts * expert_stride - gap));
    memory.fill(0xff);
    view = {memory.data(), dtype, host.view.shape, {0, expert_stride, row_stride, 1}};
    std::vector<uint16_t> padded(rows * row_stride, 0xffff);
    for (int64_t expert = 0; expert < experts; ++expert) {
      for (int64_t row = 0; row < rows; ++row) {
        std::copy_n(static_cast<uint16_t*>(host.view.data) + host.view.offset(0, expert, row), columns,
                    &padded[row * row_stride]);
      }
      memory.upload(std::as_bytes(std::span(padded)), 2 * expert * expert_stride);
    }
  }

  [[nodiscard]] std::vector<double> times(int64_t expert, const std::vector<double>& vector) const {
    std::vector<double> result(view.shape[2]);
    const float* row = &values[expert * result.size() * vector.size()];
    for (double& sum : result) {
      sum = std::inner_product(vector.data(), vector.data() + vector.size(), row, 0.0);
      row += vector.size();
    }
    return result;
  }

  HostTensor host;
  std::vector<float> values;
  DeviceBuffer memory;
  Tensor view;
};

using Router = std::function<int64_t(std::mt19937&)>;

struct Layer {
  Layer(const ExpertsProblem& of_problem, int64_t of_tokens, int64_t expert_gap = 8)
      : problem(of_problem),
        tokens(of_tokens),
        x(problem.dtype, 1, tokens, problem.model_dim, 1, 1),
        out(problem.dtype, 1, tokens, problem.model_dim, 2, 1),
        gate(problem.dtype, problem.experts, problem.hidden_dim, problem.model_dim, 3,
             1 / std::sqrt(problem.model_dim)),
        up(problem.dtype, problem.experts, problem.hidden_dim, problem.model_dim, 4, 1 / std::sqrt(problem.model_dim)),
        down(problem.dtype, problem.experts, problem.model_dim, problem.hidden_dim, 5,
             1 / std::sqrt(problem.hidden_dim), expert_gap),
        weights(problem.dtype, 1, tokens, problem.top_k, 6, 1),
        indices(tokens * problem.top_k),
        device_indices(open_device(), indices.size() * sizeof(int64_t)),
        arguments{
            x.view,  device_indices.data<int64_t>(), weights.view, gated() ? gate.view : Tensor{}, up.view, down.view,
            out.view} {
    route([&](std::mt19937& random) { return random() % problem.experts; });
  }

  [[nodiscard]] bool gated() const { return problem.activation == Activation::swiglu; }
  [[nodiscard]] double rounding() const { return problem.dtype == DataType::bf16 ? 0x1p-8 : 0x1p-11; }

  void route(const Router& router) {
    std::mt19937 random(tokens);
    for (int64_t& index : indices) index = router(random);
    device_indices.upload(std::as_bytes(std::span(indices)));
  }

  /// Poisons the output and the workspace, and returns the output's bits with the gaps between its rows.
  template <class Plan>
  std::vector<uint16_t> run(const Plan& plan) const {
    const DeviceBuffer workspace(open_device(), plan.workspace_bytes(tokens));
    workspace.fill(0xff);
    out.memory.fill(0xff);
    plan.run(arguments, {workspace.data(), workspace.bytes()}, nullptr);
    return bits_of(out);
  }

  static std::vector<uint16_t> bits_of(const Matrices& matrices) {
    std::vector<uint16_t> bits(matrices.memory.bytes() / 2);
    matrices.memory.download(std::as_writable_bytes(std::span(bits)));
    return bits;
  }

  [[nodiscard]] std::vector<double> expert_output(int64_t expert, int64_t token) const {
    const std::vector<double> input(&x.values[token * problem.model_dim],
                                    x.values.data() + (token + 1) * problem.model_dim);
    std::vector<double> hidden = up.times(expert, input);
    const std::vector<double> gates = gated() ? gate.times(expert, input) : hidden;
    for (size_t at = 0; at < hidden.size(); ++at) {
      hidden[at] *= gated() ? gates[at] / (1 + std::exp(-gates[at])) : std::erfc(-gates[at] / std::numbers::sqrt2) / 2;
    }
    return down.times(expert, hidden);
  }

  /// Each token must match float64 to within three roundings of its experts' outputs.
  void verify(const std::vector<uint16_t>& bits) const {
    const auto norm = [](const std::vector<double>& row) {
      return std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
    };
    std::vector<float> row(problem.model_dim);
    for (int64_t token = 0; token < tokens; ++token) {
      std::map<int64_t, std::pair<double, double>> shares;  // the sums of the weights and of their magnitudes
      for (int64_t at = token * problem.top_k; at < (token + 1) * problem.top_k; ++at) {
        if (indices[at] < 0 || indices[at] >= problem.experts) continue;
        shares[indices[at]].first += weights.values[at];
        shares[indices[at]].second += std::abs(weights.values[at]);
      }
      read_row({bits.data(), problem.dtype, out.view.shape, out.view.strides}, 0, 0, token, row);
      std::vector<double> error(row.begin(), row.end());
      double allowed = 0;
      for (const auto& [expert, share] : shares) {
        const std::vector<double> exact = expert_output(expert, token);
        for (size_t at = 0; at < exact.size(); ++at) error[at] -= share.first * exact[at];
        allowed += 3 * rounding() * share.second * norm(exact) + 1e-6;
      }
      INFO("token " << token);
      REQUIRE(norm(error) <= allowed);
      REQUIRE(bits[token * out.view.strides[2] + problem.model_dim] == 0xffff);
    }
  }

  ExpertsProblem problem;
  int64_t tokens;
  Matrices x;
  Matrices out;
  Matrices gate;
  Matrices up;
  Matrices down;
  Matrices weights;
  std::vector<int64_t> indices;
  DeviceBuffer device_indices;
  ExpertsArguments arguments;
};

/// A layer's gradients. The host's side of each holds the CPU's result, which tests/python checks against float64.
struct Gradients {
  explicit Gradients(const Layer& of) : layer(of), upstream(like(of.out)) {
    for (const Matrices* input : {&of.x, &of.weights, &of.gate, &of.up, &of.down}) results.push_back(like(*input));
    if (!layer.gated()) results.erase(results.begin() + 2);
    run_on_cpu();
  }

  void run_on_cpu() const {
    const ExpertsArguments arguments{layer.x.host.view,       layer.indices.data(),
                                     layer.weights.host.view, layer.gated() ? layer.gate.host.view : Tensor{},
                                     layer.up.host.view,      layer.down.host.view};
    ExpertsPlan(layer.problem, cpu_device)
        .run_backward(arguments, views([](const Matrices& each) { return each.host.view; }), {}, nullptr);
  }

  static Matrices like(const Matrices& other) {
    return {other.view.dtype, other.view.shape[1], other.view.shape[2], other.view.shape[3], 7, 1};
  }

  ExpertsGradients views(Tensor (*of)(const Matrices&) = [](const Matrices& each) { return each.view; }) const {
    return {of(upstream),          of(results[0]),    of(results[1]), layer.gated() ? of(results[2]) : Tensor{},
            of(results.end()[-2]), of(results.back())};
  }

  /// Poisons everything that is written, and returns the results' bits. With `keep`, it runs the forward pass first.
  std::vector<std::vector<uint16_t>> run(const GpuExperts& plan, bool keep) const {
    const DeviceBuffer workspace(open_device(), plan.backward_workspace_bytes(layer.tokens));
    const Matrices projections(layer.problem.dtype, 1 + layer.gated(), std::ssize(layer.indices),
                               layer.problem.hidden_dim, 8, 1);
    ExpertsArguments arguments = layer.arguments;
    if (keep) {
      projections.memory.fill(0xff);
      arguments.projections = projections.view;
      plan.run(arguments, {workspace.data(), workspace.bytes()}, nullptr);
    }
    workspace.fill(0xff);
    for (const Matrices& result : results) result.memory.fill(0xff);
    plan.run_backward(arguments, views(), {workspace.data(), workspace.bytes()}, nullptr);
    std::vector<std::vector<uint16_t>> bits;
    for (const Matrices& result : results) bits.push_back(Layer::bits_of(result));
    return bits;
  }

  /// Each element must match to within four roundings of its tensor's largest. Rows of zeros are exact.
  void verify() const {
    for (const Matrices& result : results) {
      const std::vector<uint16_t> bits = Layer::bits_of(result);
      const Tensor& view = result.view;
      float largest = 1;
      for (const float value : result.host.values()) largest = std::max(largest, std::abs(value));
      std::vector<float> found(view.shape[3]);
      for_each_row(view.shape, [&](int64_t, int64_t expert, int64_t row) {
        read_row({bits.data(), view.dtype, view.shape, view.strides}, 0, expert, row, found);
        const std::vector<float> right = result.host.row(0, expert, row);
        const double allowed = std::ranges::count(right, 0.0F) == view.shape[3] ? 1e-6 : 4 * layer.rounding() * largest;
        const auto close = [&](float ours, float exact) { return std::abs(ours - exact) <= allowed; };
        if (!std::ranges::equal(found, right, close) || bits[view.offset(0, expert, row) + view.shape[3]] != 0xffff) {
          FAIL("gradient " << &result - results.data() << ", expert " << expert << ", row " << row << " starts with "
                           << found[0] << " for " << right[0]);
        }
      });
    }
  }

  const Layer& layer;
  Matrices upstream;
  std::vector<Matrices> results;
};

/// The card's own kernels, and the sm_80 ones within the least shared memory.
void check_both_paths(const Layer& layer, bool backward = true) {
  const auto gradients = backward ? std::make_optional<Gradients>(layer) : std::nullopt;
  for (const Target& target : {open_device().target, find_target("a10")}) {
    INFO(target.name);
    const GpuExperts plan(open_device(), target, layer.problem);
    const std::vector<uint16_t> bits = layer.run(plan);
    layer.verify(bits);
    CHECK((layer.run(plan) == bits));
    if (!gradients) continue;
    const auto without_projections = gradients->run(plan, false);
    gradients->verify();
    CHECK((gradients->run(plan, true) == without_projections));
    CHECK((Layer::bits_of(layer.out) == bits));
  }
}

struct GraphCalls {
  const SharedLibrary& library = driver().library;

  ZIGGS_IMPORT(cuGraphDestroy);
  ZIGGS_IMPORT(cuGraphExecDestroy);
  ZIGGS_IMPORT(cuGraphInstantiate);
  ZIGGS_IMPORT(cuGraphLaunch);
  ZIGGS_IMPORT(cuStreamBeginCapture);
  ZIGGS_IMPORT(cuStreamEndCapture);
};

}  // namespace

TEST_CASE("experts match float64 for each dtype and activation") {
  check_both_paths(Layer(
      {3, 2, 136, 264, GENERATE(DataType::bf16, DataType::fp16), GENERATE(Activation::swiglu, Activation::gelu)}, 210));
}

TEST_CASE("experts match float64 at odd sizes") {
  const auto [problem, tokens] = GENERATE(table<ExpertsProblem, int>({
      {{1, 1, 8, 8}, 1},
      {{2, 1, 584, 72}, 300},
      {{2, 3, 40, 648}, 129},
      {{2, 1, 2120, 8}, 40},
      {{3, 1, 520, 136}, 70},
      {{37, 5, 24, 40}, 4001},
      {{1024, 8, 16, 8}, 700},
  }));
  CAPTURE(problem.experts, problem.model_dim, problem.hidden_dim, tokens);
  check_both_paths(Layer(problem, tokens));
}

TEST_CASE("experts take any routing") {
  Layer layer({6, 3, 72, 24}, 2500);
  SECTION("one takes all") {
    layer.route([](auto&) { return 4; });
  }
  SECTION("each takes a quarter of the one before, or nothing") {
    layer.route([](auto& random) { return std::countr_zero(random() | 0x100) / 2; });
  }
  SECTION("some indices are out of range") {
    const std::array<int64_t, 8> choices{0, 5, 2, -1, 6, INT64_MIN, INT32_MAX, (int64_t{1} << 32) + 1};
    layer.route([&](auto& random) { return choices[random() % choices.size()]; });
  }
  SECTION("all are") {
    layer.route([](auto&) { return -1; });
  }
  check_both_paths(layer);
}

TEST_CASE("experts reach weights and rows that lie more than 4 GB apart") {
  check_both_paths(Layer({2, 1024, 1024, 8, DataType::fp16}, 2100, int64_t{1} << 32), false);
  check_both_paths(Layer({2, 2, 64, 8}, 100, int64_t{1} << 32));
}

TEST_CASE("experts give the same bits for int32 indices, fp32 routing weights and an output in place") {
  Layer layer({5, 2, 64, 64}, 333);
  layer.route([](auto& random) { return static_cast<int64_t>(random() % 7) - 1; });
  const ExpertsPlan plan(layer.problem);
  const std::vector<uint16_t> bits = layer.run(plan);
  const auto indices =
      DeviceBuffer::holding(open_device(), std::vector<int32_t>(layer.indices.begin(), layer.indices.end()));
  const auto weights = DeviceBuffer::holding(open_device(), layer.weights.values);
  layer.arguments.indices = indices.data<int32_t>();
  layer.arguments.routing_weights = Tensor::contiguous(weights.data(), DataType::fp32, layer.weights.view.shape);
  layer.arguments.out = layer.x.view;
  layer.run(plan);
  CHECK((Layer::bits_of(layer.x) == bits));
}

TEST_CASE("experts in a CUDA graph follow routing that changes") {
  Layer layer({4, 2, 64, 64}, 300);
  const ExpertsPlan plan(layer.problem);
  const Gradients gradients(layer);
  const DeviceBuffer workspace(open_device(), plan.backward_workspace_bytes(layer.tokens));
  const DeviceScope scope(open_device());
  const GraphCalls calls;
  CUgraph graph = nullptr;
  CUgraphExec replay = nullptr;
  check_cuda(calls.cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL), "capture");
  plan.run(layer.arguments, {workspace.data(), workspace.bytes()}, CU_STREAM_PER_THREAD);
  plan.run_backward(layer.arguments, gradients.views(), {workspace.data(), workspace.bytes()}, CU_STREAM_PER_THREAD);
  check_cuda(calls.cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph), "capture");
  check_cuda(calls.cuGraphInstantiate(&replay, graph, 0), "build a graph");
  for (const int used : {4, 1, 3}) {
    layer.route([&](auto& random) { return random() % used; });
    check_cuda(calls.cuGraphLaunch(replay, nullptr), "replay a graph");
    layer.verify(Layer::bits_of(layer.out));
    gradients.run_on_cpu();
    gradients.verify();
  }
  calls.cuGraphExecDestroy(replay);
  calls.cuGraphDestroy(graph);
}

TEST_CASE("experts need their workspace, unless there are no tokens") {
  Layer layer({2, 1, 8, 8}, 3);
  const ExpertsPlan plan(layer.problem);
  CHECK_THROWS_WITH(plan.run(layer.arguments, {}, nullptr), Contains("the workspace has 0 bytes"));
  CHECK_THROWS_WITH(plan.run_backward(layer.arguments, Gradients(layer).views(), {}, nullptr),
                    Contains("the workspace has 0 bytes"));
  layer.arguments.x.shape[2] = layer.arguments.out.shape[2] = layer.arguments.routing_weights.shape[2] = 0;
  CHECK(plan.workspace_bytes(0) == 0);
  CHECK_NOTHROW(plan.run(layer.arguments, {}, nullptr));
}
