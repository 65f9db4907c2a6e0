// Checks and times top-k and the selection of blocks, whose launches leave nothing to choose, and audits a selection.
#include <algorithm>

#include "select/topk.hpp"
#include "tune/gpu/inputs.hpp"
#include "tune/gpu/timer.hpp"
#include "tune/operations.hpp"

namespace ziggs {
namespace {

/// About so many scores are distinct.
constexpr int64_t period_scores = int64_t{1} << 22;

/// How many bytes of the buffer differ from a period that repeats.
size_t count_unlike(const DeviceBuffer& buffer, std::span<const std::byte> period) {
  const std::vector<std::byte> found = downloaded(buffer);
  size_t unlike = 0;
  for (size_t at = 0; at < found.size(); ++at) unlike += found[at] != period[at % period.size()];
  return unlike;
}

}  // namespace

Measurement time_topk(const TopkSizes& sizes, const Progress& progress) {
  const Device& device = open_device();
  const int64_t period = std::min(sizes.rows, period_scores / sizes.columns | 1);
  const WeightType type =
      sizes.dtype == ScoreType::int8 ? WeightType::int8 : number_type_of(static_cast<DataType>(sizes.dtype));
  const auto scores = normal_elements(type, period * sizes.columns, 1);
  std::vector<std::byte> right_values(period * sizes.k * score_bytes(sizes.dtype));
  std::vector<int64_t> right_indices(period * sizes.k);
  TopkArguments arguments = sizes.arguments();
  arguments.scores = ScoreRows::matrix(scores.data(), sizes.dtype, period, sizes.columns);
  arguments.values = right_values.data();
  arguments.indices = right_indices.data();
  const std::vector<int32_t> lengths = falling_lengths(period, sizes.columns, sizes.shortest);
  arguments.lengths = lengths.data();
  topk_on_cpu(arguments);
  const auto recall = sizes.steps ? std::optional(topk_recall(arguments)) : std::nullopt;

  const DeviceBuffer input = periodic_buffer(device, scores, period, sizes.rows);
  const DeviceBuffer values(device, sizes.rows * sizes.k * score_bytes(sizes.dtype));
  const DeviceBuffer indices(device, sizes.rows * sizes.k * sizeof(int64_t));
  arguments.scores = ScoreRows::matrix(input.data(), sizes.dtype, sizes.rows, sizes.columns);
  arguments.values = values.data();
  arguments.indices = indices.data<int64_t>();
  const DeviceBuffer device_lengths = periodic_buffer(device, std::as_bytes(std::span(lengths)), period, sizes.rows);
  arguments.lengths = sizes.shortest ? device_lengths.data<const int32_t>() : nullptr;
  const auto run = runner(device, TopkPlan(sizes.dtype), arguments);
  const auto check = [&] {
    values.fill(poison);
    indices.fill(poison);
    run();
    if (count_unlike(indices, std::as_bytes(std::span(right_indices))) > 0) fail("the indices are not the CPU's.");
    if (count_unlike(values, right_values) > 0) fail("the values are not the CPU's.");
  };
  const size_t read_bytes = input.bytes() / sizes.columns * (lengths.front() + int64_t{lengths.back()}) / 2;
  return {.op = "topk",
          .verdict = time_alone(device, run, check, progress),
          .floor_us = memory_floor_us(device, read_bytes + values.bytes() + indices.bytes()),
          .recall = recall};
}

/// The period is one key/value head with its query heads.
Measurement time_block_selection(const SelectionSizes& sizes, const Progress& progress) {
  const Device& device = open_device();
  const Problem& problem = sizes.problem;
  SelectionSizes one = sizes;
  one.problem.batch = one.problem.kv_heads = 1;
  one.problem.heads = problem.head_group();
  SelectionArguments arguments = one.arguments();
  const auto q = normal_elements(number_type_of(problem.dtype), arguments.q.elements(), 1);
  const auto k = normal_elements(number_type_of(problem.dtype), arguments.k.elements(), 2);
  const Axes shape = selection_shape(arguments.q.shape, arguments.k.shape, sizes.options);
  std::vector<std::byte> expected(shape[1] * shape[2] * shape[3]);
  arguments.q.data = q.data();
  arguments.k.data = k.data();
  arguments.kept = reinterpret_cast<bool*>(expected.data());
  select_blocks_on_cpu(arguments, sizes.options);

  const int64_t periods = int64_t{problem.batch} * problem.kv_heads;
  const DeviceBuffer device_q = periodic_buffer(device, q, 1, periods);
  const DeviceBuffer device_k = periodic_buffer(device, k, 1, periods);
  const DeviceBuffer kept(device, expected.size() * periods);
  arguments = sizes.arguments();
  arguments.q.data = device_q.data();
  arguments.k.data = device_k.data();
  arguments.kept = kept.data<bool>();
  const auto run = runner(device, SelectionPlan(problem.dtype), arguments, sizes.options);
  const auto check = [&] {
    kept.fill(poison);
    run();
    check_selections_agree(count_unlike(kept, expected) / periods, std::ranges::count(expected, std::byte{1}));
  };
  return {"select-blocks", time_alone(device, run, check, progress),
          memory_floor_us(device, device_q.bytes() + device_k.bytes() + kept.bytes())};
}

Audit audit_on_card(const AuditArguments& arguments, const SelectionOptions& options) {
  const Device& device = open_device();
  std::vector<DeviceBuffer> copies;
  const auto on_card = [&](ConstTensor tensor) {
    const std::span bytes(static_cast<const std::byte*>(tensor.data), tensor.elements() * element_bytes(tensor.dtype));
    tensor.data = copies.emplace_back(DeviceBuffer::holding(device, bytes)).data();
    return tensor;
  };
  const auto [items, heads, rows, columns] = selection_shape(arguments.q.shape, arguments.k.shape, options);
  const DeviceBuffer dropped(device, items * heads * rows * columns);
  const Audit audit = audit_on_gpu(
      {on_card(arguments.q), on_card(arguments.k), on_card(arguments.v), dropped.data<bool>()}, options, nullptr);
  if (arguments.dropped != nullptr)
    dropped.download(std::as_writable_bytes(std::span(arguments.dropped, dropped.bytes())));
  return audit;
}

}  // namespace ziggs
