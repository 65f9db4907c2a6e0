#include <algorithm>
#include <catch2/catch.hpp>
#include <cmath>

#include "cpu/elements.hpp"
#include "support/names.hpp"
#include "support/text.hpp"
#include "target/configs.hpp"
#include "tests/support/dense_attention.hpp"
#include "tests/support/operation.hpp"

namespace ziggs {
namespace {

/// Forward and backward, with the options that the problem's features name.
class TrainingStep {
 public:
  TrainingStep(const Mask& mask, const Problem& problem, int64_t query_offset, std::mt19937_64& random)
      : inputs_(mask, problem),
        to_out_(problem.dtype, inputs_.out.view.shape),
        query_offset_(query_offset),
        seed_(random()),
        log_sum_exp_(rows(), NAN),
        to_sinks_(problem.heads, NAN),
        notes_(count_notes(inputs_.q.view)) {
    const auto deviation = static_cast<float>(pick(random, {1, 3, 8}));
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
    if (random() % 4 == 0) inputs_.scale *= draw(1).front() * 2 - 1;
    inputs_.shuffle_layouts(random);
    to_out_ = to_out_.in_random_layout(random);
    for (const HostTensor* input : {&inputs_.out, &inputs_.q, &inputs_.k, &inputs_.v}) {
      outputs_.push_back(HostTensor(problem.dtype, input->view.shape).in_random_layout(random));
    }
  }

  Operands operands() {
    Operands all = operands_of(AttentionBackwardArguments{
        {inputs_.q.view, inputs_.k.view, inputs_.v.view, outputs_[0].view, log_sum_exp_.data(), inputs_.scale,
         options(inputs_.workload().goal.problem.features)},
        {to_out_.view, to_log_sum_exp_.empty() ? nullptr : to_log_sum_exp_.data(), outputs_[1].view, outputs_[2].view,
         outputs_[3].view, to_sinks_.data()}});
    all.notes = notes_.data();
    return all;
  }

  /// In the order of `AttentionResults`.
  [[nodiscard]] std::vector<std::vector<float>> results() const {
    std::vector<std::vector<float>> all;
    for (const HostTensor& output : outputs_) {
      CHECK(output.gaps_are_untouched());
      all.push_back(output.values());
    }
    all.insert(all.end(), {to_sinks_, log_sum_exp_});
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
            .query_offset = query_offset_};
  }

  OperationCase inputs_;
  HostTensor to_out_;
  int64_t query_offset_;
  uint64_t seed_;
  std::vector<float> log_sum_exp_;
  std::vector<float> to_sinks_;
  std::vector<Notes> notes_;
  std::vector<HostTensor> outputs_;
  std::vector<float> to_log_sum_exp_;
  std::vector<float> slopes_;
  std::vector<float> sinks_;
  std::vector<TokenRange> query_ranges_;
  std::vector<TokenRange> key_ranges_;
};

/// It is infinite for a NaN.
template <class Real>
double largest_error(const std::vector<Real>& found, const std::vector<double>& exact) {
  double largest = 0;
  for (size_t at = 0; at < exact.size(); ++at) {
    const double error = found[at] == exact[at] ? 0 : std::abs(found[at] - exact[at]);
    if (std::isnan(error)) return HUGE_VAL;
    largest = std::max(largest, error);
  }
  return largest;
}

double largest_finite(const std::vector<double>& values) {
  double largest = 0;
  for (const double value : values) largest = std::isinf(value) ? largest : std::max(largest, std::abs(value));
  return largest;
}

}  // namespace

void check_gradients(const Runner& runner, const Target& target, const Mask& mask, const Problem& problem,
                     int64_t query_offset, Dice& dice, const std::function<Program(Workload&)>& compile) {
  TrainingStep step(mask, problem, query_offset, dice.rest);
  const Operands operands = step.operands();
  std::string kernels;
  for (const Operation pass : {Operation::attention, Operation::backward_queries, Operation::backward_keys}) {
    const auto workload = std::make_shared<Workload>(pass, mask, 1, problem, target);
    const Program program = compile(*workload);
    kernels += describe(program.recipe.kernel) + (program.parts.empty() ? "; " : ", reordered; ");
    runner(workload, program, operands);
  }
  const auto [padding, soft_cap, alibi, sinks, dropout] = problem.features;
  INFO("seed " << dice.seed << ", " << kernels << name_of(problem.dtype) << ", q " << show(operands.held.shape)
               << ", v " << show(operands.values.shape) << ", features " << padding << soft_cap << alibi << sinks
               << dropout);

  const auto found = step.results();
  const AttentionResults exact = exact_attention(mask, operands);
  const AttentionResults baseline = baseline_attention(mask, operands);
  for (size_t result = 0; result < exact.size(); ++result) {
    INFO((std::array{"out", "dq", "dk", "dv", "the sinks' gradient", "the log-sum-exp"}.at(result)));
    double allowed = 1e-5 + (result == 0 ? 2 : 3) * largest_error(baseline.at(result), exact.at(result));
    // These two stay in fp32. The sinks are so few that the baseline may be close by chance.
    if (result >= 4) allowed += 1e-3 + (result == 4 ? 1e-3 : 1e-5) * largest_finite(exact.at(result));
    REQUIRE(std::isfinite(allowed));
    CHECK(largest_error(found[result], exact.at(result)) <= allowed);
  }
}

void check_random_gradients(const Runner& runner, const Target& target, Dice dice) {
  const Mask mask = random_mask(dice);
  Problem problem = random_problem(dice, mask.shape(), Operation::attention);
  problem.features = random_features(dice);
  check_gradients(runner, target, mask, problem, pick(dice.rest, {0, 5, -70}), dice,
                  [&](Workload& workload) { return random_program(dice, workload); });
}

}  // namespace ziggs
