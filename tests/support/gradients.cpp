// tests/python holds the results to float64 under the recipes that plans pick. Every other recipe must agree with
// those.
#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>

#include "cpu/elements.hpp"
#include "report/names.hpp"
#include "target/configs.hpp"
#include "tests/support/masks.hpp"
#include "tests/support/operation.hpp"

namespace ziggs {
namespace {

/// Forward and backward, with the options that the problem's features name.
class TrainingStep {
 public:
  TrainingStep(const Mask& mask, const Problem& problem, float deviation, std::mt19937_64& random)
      : inputs_(mask, problem), to_out_(problem.dtype, inputs_.out.view.shape) {
    inputs_.q.fill_normal(1, deviation);
    inputs_.k.fill_normal(2, deviation);
    inputs_.poison_unused();
    to_out_.fill_normal(7, 1);
    const auto draw = [&](int64_t count) {
      std::vector<float> values(count);
      for (float& value : values) value = std::uniform_real_distribution<float>()(random);
      return values;
    };
    slopes_ = draw(problem.heads);
    sinks_ = draw(problem.heads);
    if (random() % 2 == 0) to_log_sum_exp_ = draw(rows());
    for (int item = 0; item < problem.batch; ++item) {
      query_ranges_.push_back(pad(random, item, {&inputs_.q, &to_out_}, problem.features.padding));
      key_ranges_.push_back(pad(random, item, {&inputs_.k, &inputs_.v}, problem.features.padding));
    }
  }

  /// The output, the gradients of q, k, v and the sinks, and the finite part of the log-sum-exp.
  std::vector<std::vector<float>> results(const Target& target, const Runner& runner,
                                          const std::function<Program(Workload&)>& compile) const {
    const Workload& forward = inputs_.workload();
    const Problem& problem = forward.goal.problem;
    const auto like = [](const HostTensor& tensor) { return HostTensor(tensor.view.dtype, tensor.view.shape); };
    const std::array outputs{like(inputs_.out), like(inputs_.q), like(inputs_.k), like(inputs_.v)};
    std::vector<float> log_sum_exp(rows(), NAN);
    std::vector<float> to_sinks(problem.heads, NAN);
    std::vector<Notes> notes(count_notes(inputs_.q.view));
    Operands operands = operands_of(
        AttentionBackwardArguments{{inputs_.q.view,
                                    inputs_.k.view,
                                    inputs_.v.view,
                                    outputs[0].view,
                                    log_sum_exp.data(),
                                    {},
                                    options(problem.features)},
                                   {to_out_.view, to_log_sum_exp_.empty() ? nullptr : to_log_sum_exp_.data(),
                                    outputs[1].view, outputs[2].view, outputs[3].view, to_sinks.data()}});
    operands.notes = notes.data();
    for (const Operation pass : {Operation::attention, Operation::backward_queries, Operation::backward_keys}) {
      const auto workload = std::make_shared<Workload>(pass, forward.mask, 1, problem, target);
      runner(workload, compile(*workload), operands);
    }
    std::vector<std::vector<float>> all;
    for (const HostTensor& output : outputs) all.push_back(output.values());
    std::ranges::replace(log_sum_exp, -INFINITY, 0.125F);
    all.insert(all.end(), {to_sinks, log_sum_exp});
    return all;
  }

 private:
  [[nodiscard]] int64_t rows() const { return inputs_.q.view.elements() / inputs_.q.view.shape[3]; }

  static TokenRange pad(std::mt19937_64& random, int item, std::initializer_list<HostTensor*> tensors, bool poison) {
    const int64_t tokens = (*tensors.begin())->view.shape[2];
    const auto cut = [&] { return static_cast<int32_t>(random() % 2 * (random() % (tokens / 2 + 1))); };
    const TokenRange range{cut(), static_cast<int32_t>(tokens) - cut()};
    for (const HostTensor* tensor : tensors) {
      const std::vector<float> nan(tensor->view.shape[3], NAN);
      for_each_row(tensor->view.shape, [&](int64_t of_item, int64_t head, int64_t token) {
        if (poison && of_item == item && (token < range.begin || token >= range.end))
          write_row(tensor->view, item, head, token, nan);
      });
    }
    return range;
  }

  [[nodiscard]] AttentionOptions options(const AttentionFeatures& features) const {
    return {.query_ranges = features.padding ? query_ranges_.data() : nullptr,
            .key_ranges = features.padding ? key_ranges_.data() : nullptr,
            .soft_cap = features.soft_cap ? 20.0F : 0,
            .alibi_slopes = features.alibi ? slopes_.data() : nullptr,
            .sink_logits = features.sinks ? sinks_.data() : nullptr,
            .dropout = features.dropout ? 0.25F : 0,
            .seed = &seed_,
            .query_offset = 5};
  }

  OperationCase inputs_;
  HostTensor to_out_;
  std::vector<float> to_log_sum_exp_;
  std::vector<float> slopes_;
  std::vector<float> sinks_;
  std::vector<TokenRange> query_ranges_;
  std::vector<TokenRange> key_ranges_;
  uint64_t seed_ = 11;
};

}  // namespace

void check_random_gradients(const Runner& runner, const Target& target, uint64_t seed) {
  std::mt19937_64 random(seed);
  const Mask mask = random_mask(seed);
  Problem problem = random_problem(random, mask.shape(), Operation::attention);
  if (seed % 5 == 4) {
    constexpr std::array<std::pair<int, int>, 5> dims{{{24, 40}, {80, 80}, {192, 128}, {64, 176}, {256, 256}}};
    std::tie(problem.head_dim, problem.value_dim) = dims.at(seed / 5 % dims.size());
  }
  const uint64_t bits = seed % 2 == 0 ? 0 : random();
  problem.features = {(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0, (bits & 8) != 0, (bits & 16) != 0};
  const TrainingStep step(mask, problem, static_cast<float>(pick(random, {1, 3, 8})), random);

  const auto expected = step.results(find_target("h100"), run_on_cpu, [](const Workload& workload) {
    return compile_program(workload.mask, workload.goal, {}).program;
  });
  std::string kernels;
  const auto found = step.results(target, runner, [&](Workload& workload) {
    Program program = random_program(random, workload);
    kernels += describe(program.recipe.kernel) + "; ";
    return program;
  });
  for (size_t result = 0; result < expected.size(); ++result) {
    float largest = 0;
    float error = 0;
    for (size_t at = 0; at < expected[result].size(); ++at) {
      largest = std::max(largest, std::abs(expected[result][at]));
      const float difference = std::abs(found[result][at] - expected[result][at]);
      error = std::max(error, std::isnan(difference) ? INFINITY : difference);
    }
    INFO("seed " << seed << ", result " << result << ", " << kernels << name_of(problem.dtype) << ", dim "
                 << problem.head_dim << ", features " << bits % 32);
    const float rounding = std::array{0x1p-6F, 0x1p-9F, 1e-4F}.at(static_cast<size_t>(problem.dtype));
    CHECK(error <= 1e-4F + rounding * largest);
  }
}

}  // namespace ziggs
