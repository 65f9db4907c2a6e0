#include "tests/support/operation.hpp"

#include <catch2/catch.hpp>
#include <cmath>
#include <numeric>

#include "cpu/elements.hpp"
#include "cpu/executor.hpp"
#include "support/names.hpp"
#include "target/configs.hpp"
#include "tests/support/masks.hpp"

namespace ziggs {
namespace {

HostTensor normal_like(const ConstTensor& model, uint64_t seed) {
  HostTensor tensor(model.dtype, model.shape, model.strides);
  tensor.fill_normal(seed, 1);
  return tensor;
}

void poison_row(const HostTensor& tensor, int64_t item, int64_t head, int64_t token) {
  if (tensor.view.elements() > 0)
    write_row(tensor.view, item, head, token, std::vector<float>(tensor.view.shape[3], NAN));
}

std::vector<uint32_t> random_order(std::mt19937_64& random, int64_t tokens) {
  std::vector<uint32_t> order(tokens);
  std::ranges::iota(order, 0);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

std::vector<TokenPart> random_parts(std::mt19937_64& random, const MaskShape& shape) {
  std::vector<TokenPart> parts(pick(random, {1, 2, 3}));
  for (TokenPart& part : parts) {
    part = {random_order(random, shape.queries), random_order(random, shape.keys)};
    if (&part == &parts.back()) break;
    const int64_t side = pick(random, {5, 16, 64});
    part.area = mask_from(shape, [&](int64_t plane, int64_t row, int64_t column) {
      return (plane + row / side + column / side) % 3 == 0;
    });
  }
  return parts;
}

ConstTensor bias_model(const Workload& workload) {
  const int64_t rows = workload.goal.operation == Operation::linear ? workload.mask.shape().queries : 0;
  return ConstTensor::contiguous(nullptr, workload.goal.problem.dtype, {1, 1, 1, rows});
}

}  // namespace

OperationCase::OperationCase(Operation operation, const Mask& mask, int64_t block, const Problem& problem)
    : workload_(operation, mask, block, problem, {}),
      model_(contiguous_operands(workload_)),
      q(normal_like(model_.held, 1)),
      k(normal_like(model_.keys, 2)),
      v(normal_like(model_.values, 3)),
      sparse(normal_like(model_.sparse, 4)),
      bias(normal_like(bias_model(workload_), 5)),
      out(model_.out.dtype, model_.out.shape, model_.out.strides),
      scale(model_.scale) {}

void OperationCase::poison_unused() {
  const Mask& mask = workload_.mask;
  const Problem& problem = workload_.goal.problem;
  const int64_t keys = mask.shape().keys;
  const bool has_sparse = sparse.view.elements() > 0;
  const HostTensor given = std::exchange(sparse, HostTensor(sparse.view.dtype, sparse.view.shape));
  std::vector<bool> used(keys * problem.batch * problem.kv_heads);
  for_each_row({problem.batch, problem.heads, mask.shape().queries, 1}, [&](int64_t item, int64_t head, int64_t row) {
    const int64_t plane = mask.shape().plane(item, head);
    const auto intervals = mask.row(plane, row);
    if (intervals.empty()) poison_row(q, item, head, row);
    for (const Interval interval : intervals) {
      for (int64_t key = interval.begin; key < interval.end; ++key) {
        used[(item * problem.kv_heads + head / problem.head_group()) * keys + key] = true;
        if (!has_sparse) continue;
        const int64_t offset = sparse.view.offset(item, workload_.blocks->first_block(item, head), 0) +
                               workload_.sparse_offset(plane, row, key);
        write_element(sparse.view, offset, read_element(given.view, offset));
      }
    }
  });
  if (workload_.goal.operation == Operation::linear) return;
  for_each_row({problem.batch, problem.kv_heads, keys, 1}, [&](int64_t item, int64_t head, int64_t key) {
    if (used[(item * problem.kv_heads + head) * keys + key]) return;
    poison_row(k, item, head, key);
    poison_row(v, item, head, key);
  });
}

void OperationCase::shuffle_layouts(std::mt19937_64& random) {
  for (HostTensor* tensor : {&q, &k, &v, &out}) {
    const bool is_sparse = tensor == &out && workload_.goal.operation == Operation::sddmm;
    if (tensor->view.elements() > 0 && !is_sparse) *tensor = tensor->in_random_layout(random);
  }
}

Operands OperationCase::operands() {
  return {.held = q.view,
          .keys = k.view,
          .values = v.view,
          .sparse = sparse.view,
          .out = out.view,
          .log_sum_exp = log_sum_exp.empty() ? nullptr : log_sum_exp.data(),
          .bias = bias.view.elements() > 0 ? bias.view.data : nullptr,
          .scale = scale};
}

void OperationCase::run(const Runner& runner, const Target& target, const Program& program) {
  out.fill([](auto...) { return NAN; });
  if (workload_.goal.operation == Operation::attention)
    log_sum_exp.assign(out.view.elements() / out.view.shape[3], NAN);
  const auto workload = std::make_shared<Workload>(workload_);
  workload->goal.target = target;
  runner(workload, program, operands());
}

void OperationCase::verify() {
  if (reference_.empty()) {
    std::vector<RowIndex> rows;
    for_each_row(out.view.shape, [&](auto... index) { rows.push_back({index...}); });
    reference_ = reference_rows(workload_, operands(), rows);
  }
  const double allowed = allowed_error(reference_);
  for (size_t index = 0; index < reference_.size(); ++index) {
    const ReferenceRow& reference = reference_[index];
    const auto [item, head, row] = reference.index;
    const double error = row_error(reference, out.row(item, head, row));
    const double exact = reference.log_sum_exp;
    const double found = log_sum_exp.empty() ? exact : log_sum_exp[index];
    const bool right = std::isinf(exact) ? found == exact && error == 0
                                         : std::abs(found - exact) <= 1e-3 + 1e-5 * std::abs(exact) && error <= allowed;
    if (!right) {
      FAIL("row [" << item << ", " << head << ", " << row << "]: error " << error << " of " << allowed
                   << " allowed, log-sum-exp " << found << " for " << exact);
    }
  }
  REQUIRE(std::isfinite(allowed));
  REQUIRE(out.gaps_are_untouched());
}

void OperationCase::verify_kernels(const Runner& runner, const Target& target, bool every_kernel) {
  const Operation operation = workload_.goal.operation;
  const Problem& problem = workload_.goal.problem;
  std::vector<KernelConfig> kernels;
  for (const KernelConfig& kernel : default_configs(operation, problem, target)) {
    if (every_kernel || std::ranges::count(kernels, kernel.engine, &KernelConfig::engine) == 0)
      kernels.push_back(kernel);
  }
  for (const KernelConfig& kernel : kernels) {
    INFO(name_of(operation) << ", " << name_of(problem.dtype) << ", " << describe(kernel));
    const Recipe recipe{.kernel = kernel,
                        .unit = least_unit(operation, kernel),
                        .pooled_heads = problem.head_group(),
                        .group_jobs = 2 * kernel.consumers,
                        .split_columns = 12};
    run(runner, target, compile_recipe(workload_.mask, goal(target), recipe, {}).program);
    verify();
  }
}

void run_on_cpu(const std::shared_ptr<const Workload>& workload, const Program& program, const Operands& operands) {
  CpuProgram(workload, program).run(operands);
}

int pick(std::mt19937_64& random, const std::vector<int>& choices) { return choices[random() % choices.size()]; }

Mask random_mask(Dice& dice) { return dice.rest() % 24 == 0 ? random_mask(dice.seed, 1100) : random_mask(dice.seed); }

Problem random_problem(Dice& dice, const MaskShape& shape, Operation operation) {
  Problem problem;
  problem.batch = shape.batch > 1 ? static_cast<int>(shape.batch) : pick(dice.rest, {1, 1, 2, 3});
  problem.heads = shape.heads > 1 ? static_cast<int>(shape.heads) : pick(dice.rest, {1, 1, 2, 4, 6});
  problem.kv_heads = pick(dice.rest, {1, problem.heads, problem.heads % 2 == 0 ? 2 : 1});
  const auto dim = [&] {
    const int usual = pick(dice.kernel, {0, 64, 128});
    if (usual > 0) return usual;
    return static_cast<int>(is_attention(operation) ? 8 + dice.kernel() % 32 * 8 : 1 + dice.kernel() % 320);
  };
  problem.head_dim = dim();
  problem.value_dim = dice.kernel() % 5 == 0 ? dim() : problem.head_dim;
  problem.dtype = static_cast<DataType>(pick(dice.kernel, {0, 0, 0, 1, 1, 2}));
  return problem;
}

AttentionFeatures random_features(Dice& dice) {
  const uint64_t bits = dice.kernel() % 3 == 0 ? 0 : dice.kernel();
  return {(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0, (bits & 8) != 0, (bits & 16) != 0};
}

Program random_program(Dice& dice, Workload& workload) {
  Goal& goal = workload.goal;
  std::mt19937_64& random = dice.rest;
  const std::vector<KernelConfig> kernels = default_configs(goal.operation, goal.problem, goal.target);
  KernelConfig kernel = kernels[dice.kernel() % kernels.size()];
  if (dice.kernel() % 4 == 0) kernel.slots = std::max(2, kernel.slots / 2);
  const Recipe recipe{.kernel = kernel,
                      .unit = std::max(pick(random, {16, 16, 32, 64, 128}), least_unit(goal.operation, kernel)),
                      .pooled_heads = pick(random, {1, goal.problem.head_group()}),
                      .group_jobs = pick(random, {1, kernel.consumers, 2 * kernel.consumers + 1, max_task_jobs}),
                      .split_columns = pick(random, {2, 7, 100, 100}),
                      .by_similarity = pick(random, {0, 1}) == 1};
  const auto order = static_cast<OrderKind>(pick(random, {0, 1, 2, 2, 2, 3}));
  Program shuffled{.operation = goal.operation, .problem = goal.problem};
  if (goal.operation != Operation::linear && dice.kernel() % 3 == 0)
    shuffled.parts = random_parts(random, workload.user_mask.shape());
  Program program = compile_recipe(workload.mask_of(shuffled), goal, recipe, {order}).program;
  program.parts = shuffled.parts;
  // One multiprocessor runs every task in turn, which takes the rings through many laps.
  goal.target.multiprocessors = pick(random, {1, 3, goal.target.multiprocessors});
  // So slow a memory bounds any launch, whose tasks then come from a queue.
  if (dice.seed % 4 == 3) goal.target.memory_gb_per_s = 1e-3;
  return program;
}

void check_random_case(const Runner& runner, const Target& target, Operation operation, Dice dice) {
  std::mt19937_64& random = dice.rest;
  const Mask mask = random_mask(dice);
  const Problem problem = random_problem(dice, mask.shape(), operation);
  const int block = dice.kernel() % 3 == 0 ? pick(random, {1, 8, 24}) : pick(random, {16, 16, 32, 48, 64, 128});

  OperationCase test(operation, mask, block, problem);
  if (is_attention(operation)) {
    const auto deviation = static_cast<float>(pick(random, {1, 3, 8}));
    test.q.fill_normal(1, deviation);
    test.k.fill_normal(2, deviation);
  }
  test.poison_unused();
  test.shuffle_layouts(random);

  Workload workload = test.workload();
  workload.goal.target = target;
  const Program program = random_program(dice, workload);
  INFO(name_of(operation) << ", seed " << dice.seed << ", " << describe(program.recipe.kernel) << ", "
                          << name_of(problem.dtype) << ", dims " << problem.head_dim << " and " << problem.value_dim
                          << ", unit " << program.recipe.unit << ", block " << block << ", parts "
                          << program.parts.size());
  test.run(runner, workload.goal.target, program);
  test.verify();
}

}  // namespace ziggs
