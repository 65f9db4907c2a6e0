// These need a GPU. They compare both sources of each kernel with the CPU, which tests/python compares with PyTorch.
#include "ops/decode.hpp"

#include <algorithm>
#include <catch2/catch.hpp>
#include <random>

#include "ops/selection.hpp"
#include "tests/ops/mirror.hpp"
#include "tests/support/scratch_directory.hpp"
#include "tune/gpu/inputs.hpp"

using namespace ziggs;

namespace {

constexpr DataType token_dtype = DataType::bf16;

HostTensor normal(const Axes& shape, uint64_t seed) {
  HostTensor tensor(token_dtype, shape);
  tensor.fill_normal(seed, 1);
  return tensor;
}

/// Numbers of either sign below 4, as bytes of bf16 or fp8.
std::vector<uint8_t> random_elements(int64_t count, bool fp8, uint64_t seed) {
  std::mt19937 random(seed);
  std::vector<uint8_t> bytes(fp8 ? count : 2 * count);
  for (size_t at = 0; at < bytes.size(); ++at) {
    const uint8_t sign = random() & 0x80;
    bytes[at] = sign | (fp8 ? random() % 0x48 : at % 2 == 0 ? random() % 0x80 : 0x3e + random() % 2);
  }
  return bytes;
}

void select_on_gpu(const GpuSelection& gpu, const SelectionParameters& parameters) {
  const DeviceBuffer workspace(open_device(), GpuSelection::workspace_bytes(parameters));
  workspace.fill(0xff);
  gpu.run(parameters, {workspace.data(), workspace.bytes()}, nullptr);
}

/// The queries are the last of the tokens.
void check_selection(const Target& target, const Axes& q_shape, const Axes& k_shape, SelectionOptions options) {
  options.query_offset = k_shape[2] - q_shape[2];
  const HostTensor q = normal(q_shape, 1);
  const HostTensor k = normal(k_shape, 2);
  const Axes shape = selection_shape(q_shape, k_shape, options);
  std::vector<uint8_t> wanted(shape[0] * shape[1] * shape[2] * shape[3]);
  select_blocks_on_cpu({q.view, k.view, reinterpret_cast<bool*>(wanted.data())}, options);

  const Mirror device_q(q.view);
  const Mirror device_k(k.view);
  const DeviceBuffer kept(open_device(), wanted.size());
  kept.fill(0xff);
  const GpuSelection selector(open_device(), target, token_dtype);
  select_on_gpu(selector, selector.describe({device_q.view(), device_k.view(), kept.data<bool>()}, options));
  CHECK((downloaded<uint8_t>(kept) == wanted));
}

}  // namespace

TEST_CASE("decode with its selection of pages equals the CPU's") {
  const Device& device = open_device();
  const Target target = GENERATE(as<Target>(), open_device().target, find_target("a10"));
  const bool fp8 = GENERATE(false, true);
  CAPTURE(target.name, fp8);
  const Axes shape{120, 2, 32, 128};
  const Axes strides = ConstTensor::contiguous(nullptr, token_dtype, shape).strides;
  const auto keys = random_elements(shape[0] * strides[0], fp8, 1);
  const auto values = random_elements(shape[0] * strides[0], fp8, 2);
  std::vector<int32_t> table(shape[0]);
  for (int32_t at = 0; at < shape[0]; ++at) table[at] = at * 7 % 120;
  const std::vector<int32_t> lengths{1280, 5, 777};
  const std::vector<int32_t> offsets{0, 1, 6, 17};
  const HostTensor q = normal({1, 8, 17, 128}, 3);
  const DecodeProblem problem{token_dtype, fp8};

  const Requests requests{3, table.data(), 40, lengths.data(), offsets.data()};
  HostTensor summaries(token_dtype, {120, 2, 2, 128});
  summaries.fill([](auto...) { return 0.0F; });
  const Mirror device_summaries(summaries.view);
  const HostTensor out(token_dtype, q.view.shape);
  const Mirror device_out(out.view);
  std::vector<int32_t> selection(size_t{3} * 2 * 12);
  PageSummaryArguments summary{{keys.data(), fp8, shape, strides}, requests, summaries.view};
  PageSelectionArguments choice{.q = q.view,
                                .summaries = summaries.view,
                                .page = 32,
                                .requests = requests,
                                .top_k = 12,
                                .selection = selection.data()};
  DecodeArguments decode{q.view,           summary.k, {values.data(), fp8, shape, strides}, requests, out.view,
                         selection.data(), 12};
  const PageSelectionPlan on_cpu(token_dtype, cpu_device);
  on_cpu.summarise(summary, nullptr);
  on_cpu.run(choice, {}, nullptr);
  DecodePlan(problem, cpu_device).run(decode, {}, nullptr);
  const std::vector<float> wanted_summaries = summaries.values();
  const std::vector<float> wanted = out.values();

  std::vector<DeviceBuffer> buffers;
  const auto copy = [&]<class Element>(const std::vector<Element>& host) {
    return buffers.emplace_back(DeviceBuffer::holding(device, host)).template data<Element>();
  };
  const Mirror device_q(q.view);
  summary.requests = choice.requests = decode.requests = {3, copy(table), 40, copy(lengths), copy(offsets)};
  summary.k.data = decode.k.data = copy(keys);
  decode.v.data = copy(values);
  choice.summaries = summary.summaries = device_summaries.view();
  choice.q = decode.q = device_q.view();
  decode.selection = choice.selection = copy(std::vector<int32_t>(selection.size(), -2));
  decode.out = device_out.view();
  const GpuSelection selector(device, target, token_dtype);
  selector.summarise(summary, nullptr);
  select_on_gpu(selector, selector.describe(choice));
  device_summaries.copy_back();
  CHECK((summaries.values() == wanted_summaries));
  CHECK(downloaded<int32_t>(buffers.back()) == selection);

  const auto check_decode = [&](const auto& plan) {
    const DeviceBuffer workspace(device, plan.workspace_bytes(decode));
    workspace.fill(0xff);
    plan.run(decode, {workspace.data(), workspace.bytes()}, nullptr);
    device_out.copy_back();
    // Both round their results to bf16, and the GPU its weights too.
    CHECK(std::ranges::equal(out.values(), wanted, [](float found, float right) {
      return std::abs(found - right) <= 0x1p-7 * (std::abs(right) + 1);
    }));
    return workspace.bytes();
  };
  const size_t untuned_bytes = check_decode(GpuDecode(device, target, problem));
  const ScratchDirectory directory;
  store_choice(directory / "a.ztiles",
               DecodePlanner(problem, device.target).to_store({decode_work(decode), {.splits = 23}}));
  CHECK(check_decode(DecodePlan(problem, {}, directory / "a.ztiles")) > untuned_bytes);
}

TEST_CASE("selection of blocks equals the CPU's") {
  const auto [queries, keys, dim] = GENERATE(table<int, int, int>({{700, 700, 40}, {9, 42'000, 3}}));
  const Target target = GENERATE(as<Target>(), open_device().target, find_target("a10"));
  SelectionOptions options = GENERATE(
      SelectionOptions{.block = 8, .top_k = 9, .causal = true},
      SelectionOptions{.block = 8, .top_k = 9, .causal = true, .look_ahead = true},
      SelectionOptions{.block = 37, .top_k = 6},
      SelectionOptions{.block = 100, .score = BlockScore::min_max, .top_k = 4, .share_heads = true},
      SelectionOptions{.block = 5, .score = BlockScore::min_max, .mass = 0.3, .share_heads = true, .shortlist = 50});
  CAPTURE(target.name, keys, options.block);
  check_selection(target, {2, 4, queries, dim}, {2, 2, keys, dim}, options);
}

TEST_CASE("selection equals the CPU's where a cluster combines the scores of a row's heads") {
  const auto [batch, heads, blocks] =
      GENERATE(table<int, int, int>({{1, 7, 7241}, {1, 2, 20'011}, {3, 19, 900}, {12, 4, 4100}, {20, 3, 9000}}));
  const SelectionOptions options = GENERATE(SelectionOptions{.block = 2, .top_k = 40, .share_heads = true},
                                            SelectionOptions{.block = 2, .top_k = 30'000, .share_heads = true},
                                            SelectionOptions{.block = 2, .mass = 0.02, .share_heads = true});
  CAPTURE(heads, blocks, options.top_k.value_or(0));
  check_selection(open_device().target, {batch, heads, 2, 8}, {batch, 1, 2 * int64_t{blocks} - 1, 8}, options);
}
