// These need a GPU.
#include "ops/program.hpp"

#include <catch2/catch.hpp>
#include <cstdlib>
#include <deque>

#include "mask/algebra.hpp"
#include "ops/dynamic_pass.hpp"
#include "support/math.hpp"
#include "tests/ops/mirror.hpp"
#include "tests/ops/seeds.hpp"
#include "tests/support/masks.hpp"
#include "tests/support/operation.hpp"
#include "tune/tune.hpp"

using namespace ziggs;
using Catch::Contains;

namespace {

/// Calls `run` with twins of the operands in device memory, and a poisoned workspace of `bytes(twins)`. Each of
/// the `launches` starts afresh, and must leave the same bits.
void on_device(const Operands& host, const std::function<size_t(const Operands&)>& bytes,
               const std::function<void(const Operands&, Workspace)>& run, int launches = 2) {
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
  Digest first;
  for (int launch = 0; launch < launches; ++launch) {
    if (launch > 0) std::ranges::for_each(outputs, &Mirror::copy_in);
    workspace.fill(0xff);
    run(twins, {workspace.data(), workspace.bytes()});
    Digest bits;
    for (const Mirror* output : outputs) bits = output->digest_after(bits);
    if (launch == 0) first = bits;
    if (bits != first) FAIL("launch " << launch << " gave other bits than the first");
  }
  for (const Mirror* output : outputs) output->copy_back();
}

Runner on_gpu(int launches = 2) {
  return [=](const std::shared_ptr<const Workload>& workload, const Program& program, const Operands& operands) {
    const GpuProgram gpu(open_device(), *workload, program);
    on_device(
        operands, [&](const Operands& twins) { return gpu.workspace_bytes(twins); },
        [&](const Operands& twins, Workspace workspace) { gpu.run(twins, workspace, nullptr); }, launches);
  };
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

/// Compiling a kernel takes as long as many cases, so runs of seeds share theirs.
void for_each_case(uint64_t cases, const std::function<void(const Target&, Dice)>& check) {
  on_both_paths(
      [&](const Target& target) { for_each_seed(cases, [&](uint64_t seed) { check(target, Dice(seed, 16)); }); });
}

/// The entries of a dynamic mask of that form and shape.
std::vector<int32_t> random_entries(std::mt19937_64& random, const DynamicMask& mask, int64_t cells, int64_t tokens) {
  const auto [batch, heads, rows, width] = mask.shape;
  std::vector<int32_t> entries(batch * heads * rows * width);
  if (mask.form == MaskForm::blocks) {
    const uint64_t percent = pick(random, {5, 30, 70, 100});
    for (std::byte& live : std::as_writable_bytes(std::span(entries))) live = std::byte{random() % 100 < percent};
  } else if (mask.form == MaskForm::indices) {
    for (int32_t& index : entries) index = static_cast<int32_t>(random() % (cells + 1)) - 1;
  } else {
    for (int32_t& offset : entries)
      offset =
          static_cast<int32_t>(std::clamp<int64_t>(static_cast<int64_t>(random() % (tokens + 60)) - 30, 0, tokens));
    for (auto row = entries.begin(); row != entries.end(); row += width) std::sort(row, row + width);
  }
  return entries;
}

/// A `tall` one has so many queries for its few keys that backward splits their tasks.
void check_random_dynamic_mask(Target target, Dice dice, bool tall) {
  std::mt19937_64& random = dice.rest;
  // On a whole card, problems this small would have one job in a task.
  target.multiprocessors =
      tall ? pick(random, {7, target.multiprocessors}) : pick(random, {1, 1, 3, target.multiprocessors});
  Problem problem = random_problem(dice, {}, Operation::attention);
  problem.features = random_features(dice);
  const int block = pick(dice.kernel, {16, 32, 48, 64, 64, 128});
  const auto length = [&] { return static_cast<int64_t>(1 + random() % pick(random, {40, 400, 400, 900})); };
  DynamicMask mask{.form = static_cast<MaskForm>(random() % (tall ? 2 : 3)), .causal = random() % 2 == 0};
  const bool documents = mask.form == MaskForm::documents;
  const int64_t queries = length() + (tall ? 100 * std::gcd(block, 64) : 0);
  const int64_t keys = tall ? 1 + length() % 100 : documents || random() % 2 == 0 ? queries : length();
  const int64_t offset = documents || tall ? 0 : keys - queries + pick(random, {0, 0, -21, 40});
  const auto cells = ceil_div<int64_t>(keys, block);
  mask.shape = {pick(random, {1, problem.batch}), documents ? 1 : pick(random, {1, problem.kv_heads, problem.heads}),
                documents ? 1 : ceil_div<int64_t>(queries, block),
                mask.form == MaskForm::blocks ? cells : pick(random, {2, 3, 9, 40})};
  const std::vector<int32_t> entries = random_entries(random, mask, cells, keys);
  mask.data = entries.data();
  std::vector<int64_t> heads(problem.heads);
  for (int head = 0; head < problem.heads; ++head) heads[head] = head * mask.shape[1] / problem.heads;
  const Mask tokens = select_heads(to_mask(mask, block, queries, keys, offset), heads);

  const DeviceBuffer memory = DeviceBuffer::holding(open_device(), entries);
  mask.data = memory.data();
  const bool shared = mask.is_shared(problem);
  const auto runner = [&](const auto& workload, const Program& program, const Operands& operands) {
    const DynamicPass pass(open_device(), workload->goal, block, shared, program.recipe.kernel);
    on_device(
        operands, [&](const Operands& twins) { return pass.workspace_bytes(mask, twins); },
        [&](const Operands& twins, Workspace workspace) { pass.run(mask, twins, workspace, nullptr); });
  };
  CAPTURE(block, mask.form, mask.causal, mask.shape, offset);
  check_gradients(runner, target, tokens, problem, offset, dice, [&](const Workload& workload) {
    const std::vector<KernelConfig> kernels = dynamic_kernels(workload.goal, block, shared);
    return Program{.recipe = {.kernel = kernels[dice.kernel() % kernels.size()]}};
  });
}

Mask window_with_global_rows() {
  return mask_from({.queries = 1500, .keys = 1500},
                   [](int64_t, int64_t query, int64_t key) { return query < 20 || std::abs(query - key) < 70; });
}

}  // namespace

TEST_CASE("attention is right on the hard cases") {
  on_both_paths([](const Target& target) { check_attention_cases(on_gpu(), target); });
}

TEST_CASE("the sparse products are right on the hard cases") {
  on_both_paths([](const Target& target) {
    for_each_sparse_operation([&](Operation operation) { check_sparse_cases(on_gpu(), target, operation); });
  });
}

TEST_CASE("attention matches float64 on random masks and recipes", "[random][forward]") {
  for_each_case(96, [](const Target& target, const Dice& dice) {
    check_random_case(on_gpu(), target, Operation::attention, dice);
  });
}

TEST_CASE("options and gradients match float64 on random masks and recipes", "[random][backward]") {
  for_each_case(64, [](const Target& target, const Dice& dice) { check_random_gradients(on_gpu(), target, dice); });
}

TEST_CASE("the sparse products match float64 on random masks and recipes", "[random][products]") {
  for_each_case(192, [](const Target& target, Dice dice) {
    const auto operation = static_cast<Operation>(1 + dice.kernel() % 4);
    check_random_case(on_gpu(), target, operation, dice);
  });
}

TEST_CASE("tasks that the GPU plans match float64 on random masks", "[random][dynamic]") {
  for_each_case(48, std::bind_back(check_random_dynamic_mask, false));
}

TEST_CASE("tasks that the GPU splits match float64 on random masks", "[random][split]") {
  for_each_case(16, std::bind_back(check_random_dynamic_mask, true));
}

TEST_CASE("10,000 launches give the same bits", "[repeat]") {
  const Target& target = open_device().target;
  const Problem problem{.heads = 2, .kv_heads = 1};
  SECTION("forward") { OperationCase(window_with_global_rows(), problem).verify_kernels(on_gpu(10'000), target); }
  SECTION("backward") {
    Dice dice(0);
    check_gradients(on_gpu(10'000), target, window_with_global_rows().cropped(400, 400), problem, 0, dice,
                    [](const Workload& workload) { return compile_program(workload.mask, workload.goal, {}).program; });
  }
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
