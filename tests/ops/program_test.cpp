// These need a GPU.
#include "ops/program.hpp"

#include <catch2/catch.hpp>
#include <cstdlib>
#include <deque>

#include "ops/dynamic_pass.hpp"
#include "tests/ops/mirror.hpp"
#include "tests/support/masks.hpp"
#include "tests/support/operation.hpp"
#include "tune/tune.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

/// Calls `run` with twins of the operands in device memory, and a poisoned workspace of `bytes(twins)`.
void on_device(const Operands& host, const std::function<size_t(const Operands&)>& bytes,
               const std::function<void(const Operands&, Workspace)>& run) {
  std::deque<Mirror> mirrors;
  std::vector<const Mirror*> outputs;
  const auto mirror = [&]<class Pointee>(TensorView<Pointee>& tensor) {
    if (tensor.data == nullptr) return;
    tensor.data = mirrors.emplace_back(tensor).view().data;
    if (!std::is_const_v<Pointee>) outputs.push_back(&mirrors.back());
  };
  const auto mirror_array = [&]<class Element>(Element*& data, size_t array_bytes) {
    using Pointee = std::conditional_t<std::is_const_v<Element>, const void, void>;
    auto array =
        TensorView<Pointee>::contiguous(data, DataType::fp16, {1, 1, 1, static_cast<int64_t>(array_bytes / 2)});
    mirror(array);
    data = static_cast<Element*>(array.data);
  };
  Operands twins = host;
  AttentionOptions& options = twins.options;
  AttentionGradients& to = twins.gradients;
  const auto [batch, heads, rows, dim] = host.out.shape;
  for (ConstTensor* input : {&twins.held, &twins.keys, &twins.values, &twins.sparse, &to.out}) mirror(*input);
  for (Tensor* output : {&twins.out, &to.q, &to.k, &to.v}) mirror(*output);
  mirror_array(twins.bias, rows * element_bytes(host.out.dtype));
  mirror_array(twins.log_sum_exp, batch * heads * rows * sizeof(float));
  mirror_array(to.log_sum_exp, batch * heads * rows * sizeof(float));
  mirror_array(twins.notes, count_notes(host.held) * sizeof(Notes));
  for (auto* ranges : {&options.query_ranges, &options.key_ranges}) mirror_array(*ranges, batch * sizeof(TokenRange));
  for (auto* values : {&options.alibi_slopes, &options.sink_logits}) mirror_array(*values, heads * sizeof(float));
  mirror_array(to.sink_logits, heads * sizeof(float));
  mirror_array(options.seed, sizeof(uint64_t));

  const DeviceBuffer workspace(open_device(), bytes(twins));
  workspace.fill(0xff);
  run(twins, {workspace.data(), workspace.bytes()});
  for (const Mirror* output : outputs) output->copy_back();
}

void run_on_gpu(const std::shared_ptr<const Workload>& workload, const Program& program, const Operands& operands) {
  const GpuProgram gpu(open_device(), *workload, program);
  on_device(
      operands, [&](const Operands& twins) { return gpu.workspace_bytes(twins); },
      [&](const Operands& twins, Workspace workspace) { gpu.run(twins, workspace, nullptr); });
}

/// Runs a public plan, whatever program it is given.
template <class Arguments>
Runner runner_of(const Plan<Arguments>& plan, Arguments (*arguments)(const Operands&)) {
  return [=](const auto& /*workload*/, const Program& /*program*/, const Operands& operands) {
    on_device(
        operands, [&](const Operands& twins) { return plan.workspace_bytes(arguments(twins)); },
        [&](const Operands& twins, Workspace workspace) { plan.run(arguments(twins), workspace, nullptr); });
  };
}

/// Opens a section for the card's own kernels, and one for the sm_80 source under the a10's shared memory, which every
/// card has. Most of the time goes to compiling, and sections let several processes share that.
void on_both_paths(const std::function<void(const Target&)>& check) {
  SECTION("own") { check(open_device().target); }
  SECTION("sm_80") { check(find_target("a10")); }
}

/// Opens a section for each run of so many seeds.
void for_each_seed(uint64_t seeds, uint64_t run, const std::function<void(uint64_t)>& check) {
  for (uint64_t first = 0; first < seeds; first += run) {
    DYNAMIC_SECTION("seeds from " << first) {
      for (uint64_t seed = first; seed < first + run; ++seed) check(seed);
    }
  }
}

Mask window_with_global_rows() {
  return mask_from({.queries = 1500, .keys = 1500},
                   [](int64_t, int64_t query, int64_t key) { return query < 20 || std::abs(query - key) < 70; });
}

}  // namespace

TEST_CASE("attention is right on the hard cases") {
  on_both_paths([](const Target& target) { check_attention_cases(run_on_gpu, target); });
}

TEST_CASE("the sparse products are right on the hard cases") {
  on_both_paths([](const Target& target) {
    for_each_sparse_operation([&](Operation operation) { check_sparse_cases(run_on_gpu, target, operation); });
  });
}

TEST_CASE("attention matches float64 on random masks and recipes") {
  on_both_paths([](const Target& target) {
    for_each_seed(150, 25, [&](uint64_t seed) { check_random_case(run_on_gpu, target, Operation::attention, seed); });
  });
}

TEST_CASE("gradients and options match the CPU's on random masks and recipes") {
  on_both_paths([](const Target& target) {
    for_each_seed(40, 5, [&](uint64_t seed) { check_random_gradients(run_on_gpu, target, seed); });
  });
}

TEST_CASE("the sparse products match float64 on random masks and recipes") {
  on_both_paths([](const Target& target) {
    for_each_sparse_operation([&](Operation operation) {
      for (uint64_t seed = 0; seed < 40; ++seed) check_random_case(run_on_gpu, target, operation, seed);
    });
  });
}

TEST_CASE("tasks that the GPU plans match float64") {
  on_both_paths([](const Target& target) {
    for (uint64_t seed = 0; seed < 12; ++seed) {
      std::mt19937_64 random(seed);
      const int block = pick(random, {16, 32, 64});
      const Problem problem = random_problem(random, {}, Operation::attention);
      const int tokens = pick(random, {5, 333, 1100});
      const int cells = (tokens + block - 1) / block;
      DynamicMask mask{
          MaskForm::indices, nullptr, {problem.batch, seed % 3 == 0 ? 1 : problem.heads, cells, 9}, seed % 2 == 0};
      std::vector<int32_t> indices(mask.shape[0] * mask.shape[1] * cells * 9);
      for (int32_t& index : indices) index = static_cast<int32_t>(random() % (cells + 1)) - 1;
      mask.data = indices.data();
      OperationCase test(to_mask(mask, block, tokens, tokens), problem);
      test.poison_unused();

      const DeviceBuffer memory = DeviceBuffer::holding(open_device(), indices);
      mask.data = memory.data();
      const DynamicPass pass(open_device(), test.goal(target), block);
      const auto runner = [&](const auto& /*workload*/, const Program& /*program*/, const Operands& operands) {
        on_device(
            operands, [&](const Operands& twins) { return pass.workspace_bytes(mask, twins); },
            [&](const Operands& twins, Workspace workspace) { pass.run(mask, twins, workspace, nullptr); });
      };
      CAPTURE(seed);
      test.run(runner, target, {});
      test.verify();
    }
  });
}

TEST_CASE("each sparse product has a plan") {
  const Schedule schedule{.mask = window_with_global_rows(), .cell_tokens = 32};
  const Problem problem{.heads = 2, .kv_heads = 1, .head_dim = 64, .value_dim = 128};
  const auto check = [&]<class Arguments>(Arguments (*arguments)(const Operands&)) {
    OperationCase test(Arguments::operation, schedule.mask, schedule.cell_tokens, problem);
    test.run(runner_of(Plan<Arguments>(schedule, problem), arguments), open_device().target, {});
    test.verify();
  };
  check(+[](const Operands& all) { return SddmmArguments{all.held, all.keys, all.out}; });
  check(+[](const Operands& all) { return SpmmArguments{all.sparse, all.values, all.out}; });
  check(+[](const Operands& all) { return TransposedSpmmArguments{all.sparse, all.values, all.out}; });
  check(+[](const Operands& all) {
    return LinearArguments{swap_last_axes(all.values), all.sparse, swap_last_axes(all.out), all.bias};
  });
}

TEST_CASE("a plan says where its orders came from, and gives the same bits every time") {
  const Target& target = open_device().target;
  const Problem compiled_for{.heads = 2, .kv_heads = 1};
  Schedule schedule{.mask = window_with_global_rows()};
  schedule.programs.push_back(compile_program(schedule.mask, {Operation::attention, compiled_for, target}, {}).program);

  Problem problem = compiled_for;
  problem.batch = 3;
  problem.head_dim = GENERATE(64, 128);
  const bool served = problem.head_dim == compiled_for.head_dim;
  const AttentionPlan plan(schedule, problem);
  CHECK((plan.source() == PlanSource::schedule) == served);
  if (!served) CHECK_THROWS_WITH(AttentionPlan(schedule, problem, {.strict = true}), Contains("strict"));

  OperationCase attention(schedule.mask, problem);
  const Runner runner = runner_of(
      plan, +[](const Operands& all) {
        return AttentionArguments{all.held, all.keys, all.values, all.out, all.log_sum_exp};
      });
  attention.run(runner, target, {});
  attention.verify();
  const std::vector<float> first = attention.out.values();
  for (int repeat = 0; repeat < 3; ++repeat) {
    attention.run(runner, target, {});
    CHECK((attention.out.values() == first));
  }
}

TEST_CASE("a small workspace and an option that was not planned are refused") {
  const Problem problem{.heads = 1, .kv_heads = 1};
  const AttentionPlan plan({.mask = window_with_global_rows()}, problem);
  const DeviceBuffer memory(open_device(), 1 << 20);
  const Tensor odd = Tensor::contiguous(memory.data<uint16_t>() + 1, problem.dtype, {1, 1, 1500, 64});
  CHECK_THROWS_WITH(plan.run({odd, odd, odd, odd}, {}, nullptr), Contains("the workspace has 0 bytes"));
  CHECK_THROWS_WITH(plan.run({odd, odd, odd, odd, nullptr, {}, {.soft_cap = 9}}, {}, nullptr),
                    Contains("uses soft_cap, but the plan was made without it"));
}

TEST_CASE("the tuner measures right candidates, and rejects a wrong one") {
  const Card card = find_card();
  const Mask mask = window_with_global_rows();
  const Operation operation = GENERATE(Operation::attention, Operation::sddmm, Operation::linear,
                                       Operation::backward_queries, Operation::backward_keys);
  const auto workload = std::make_shared<const Workload>(operation, mask, 16, Problem{.kv_heads = 8}, card.target);
  const TrialMaker make_trial = card.set_up(workload);
  Tuned tuned = tune(*workload, {}, make_trial, [](const std::string&) {});
  CHECK(tuned.program.source == Source::measured);
  for (const CandidateResult& result : tuned.candidates) CHECK(result.failure.empty());

  Task& task = tuned.program.sheets[0].tasks.back();
  task.columns.assign(task.columns.size(), no_column);
  CHECK_THROWS_WITH(make_trial(tuned.program)->check(), Contains("is off by"));
}
