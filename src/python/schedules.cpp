// Storing, describing and improving schedules.
#include <algorithm>

#include "mask/settings.hpp"
#include "mask/stored.hpp"
#include "python/handle.hpp"
#include "reorder/compile.hpp"
#include "report/summary.hpp"
#include "schedule/file.hpp"
#include "schedule/shards.hpp"
#include "support/names.hpp"
#include "tune/batch.hpp"
#include "tune/tune.hpp"

namespace ziggs {
namespace {

ffi::Tensor load(const ffi::Bytes& path) { return make_handle(load_schedule(std::string(path))); }

void save(ffi::TensorView handle, const ffi::Bytes& path) {
  Schedule schedule = *schedule_of(handle);
  // The programs show and export a schedule through a program of it.
  if (schedule.programs.empty()) {
    schedule.programs =
        compile(schedule.mask, problem_of({}, schedule.mask.shape()), {.order = OrderKind::greedy}).programs;
  }
  save_schedule(schedule, std::string(path));
}

ffi::Bytes to_bytes(ffi::TensorView handle) { return encode_schedule(*schedule_of(handle)); }

ffi::Tensor from_bytes(const ffi::Bytes& bytes) {
  return make_handle(checked_schedule(decode_schedule_file({bytes.data(), bytes.size()})));
}

/// The mask's four lengths, the cell, the live pairs, and the most live cells that one batch item has.
ffi::Array<int64_t> sizes(ffi::TensorView handle) {
  const auto [shape, cell_tokens, live_pairs, most_cells] = planner_of(handle)->sizes();
  return {shape.batch, shape.heads, shape.queries, shape.keys, cell_tokens, live_pairs, most_cells};
}

/// The heads in a bundle, and each rank's heads and work.
auto share_out(ffi::TensorView handle, int heads, int kv_heads, int ranks) {
  const Mask mask = schedule_of(handle)->mask;
  const Problem problem{.batch = static_cast<int>(mask.shape().batch), .heads = heads, .kv_heads = kv_heads};
  const HeadShares shares = share_out_heads(mask, problem, ranks);
  return std::tuple(shares.bundle_heads, shares.heads, shares.work);
}

/// Sets the live pairs of `out`, which is clear.
void fill_mask(ffi::TensorView handle, ffi::TensorView out) {
  const Mask mask = schedule_of(handle)->mask;
  const auto [batch, heads, queries, keys] = mask.shape();
  auto* row = static_cast<bool*>(Call("out", out).data("out", out, bool_dtype, {batch, heads, queries, keys}));
  for_each_cell_row(mask, 1, [&](std::span<const Interval> cells) {
    for (const Interval& live : cells) std::fill(row + live.begin, row + live.end, true);
    row += mask.shape().keys;
  });
}

/// BSR's row pointers in 64 bits, and its column indices in 32.
ffi::Array<ffi::Bytes> block_layout(ffi::TensorView handle) {
  const auto schedule = schedule_of(handle);
  const BlockLayout layout(schedule->mask, schedule->cell_tokens);
  return {bytes_of(layout.row_offsets()), bytes_of(layout.columns())};
}

std::vector<std::string> programs(ffi::TensorView handle) { return json_lines("", *schedule_of(handle)); }

ffi::Array<ffi::Array<ffi::Any>> plans(ffi::TensorView handle) {
  constexpr std::array sources{"schedule", "table", "heuristic"};
  ffi::Array<ffi::Array<ffi::Any>> result;
  for (const auto& [request, plan, source] : planner_of(handle)->entries()) {
    const Problem& problem = request.problem;
    result.push_back({std::string(request.operation), request.device, problem.batch, problem.heads, problem.kv_heads,
                      problem.head_dim, problem.value_dim, name_of(problem.dtype),
                      sources.at(static_cast<size_t>(source))});
  }
  return result;
}

/// Adds a learned or a tuned program, in the place of one for the same purpose that has no better source.
ffi::Tensor improve(ffi::TensorView handle, bool tuned, const std::string& operation,
                    const std::optional<std::string>& gpu, uint64_t seed, const std::string& sizes) {
  Schedule schedule = *schedule_of(handle);
  const auto named = find_named<Operation>(operation_names, operation);
  if (!named) {
    refuse("op is '", operation, "', but it must be attention, backward, sddmm, spmm, spmm-transposed or linear.");
  }
  const TuningSite site = choose_site(gpu, 0, find_card);
  for (const Operation pass : passes_of(*named)) {
    const auto workload = std::make_shared<const Workload>(pass, schedule.mask, schedule.cell_tokens,
                                                           parse_problem(sizes, schedule.mask.shape()), site.target);
    const Ordering ordering{OrderKind::learned, seed};
    const Program made =
        tuned ? tune(*workload, ordering, site.card ? site.card->set_up(workload) : nullptr, [](const std::string&) {})
                    .program
              : compile_workload(*workload, ordering, schedule.programs).program;
    const auto rival = std::ranges::find_if(schedule.programs, [&](const Program& old) {
      return old.operation == made.operation && old.gpu == made.gpu && old.problem == made.problem;
    });
    if (rival == schedule.programs.end()) {
      schedule.programs.push_back(made);
    } else if (rival->source <= made.source) {
      *rival = made;
    }
  }
  return make_handle(std::move(schedule));
}

}  // namespace

ZIGGS_EXPORT(load, load)
ZIGGS_EXPORT(save, save)
ZIGGS_EXPORT(to_bytes, to_bytes)
ZIGGS_EXPORT(from_bytes, from_bytes)
ZIGGS_EXPORT(sizes, sizes)
ZIGGS_EXPORT(share_out_heads, share_out)
ZIGGS_EXPORT(fill_mask, fill_mask)
ZIGGS_EXPORT(block_layout, block_layout)
ZIGGS_EXPORT(programs, programs)
ZIGGS_EXPORT(plans, plans)
ZIGGS_EXPORT(improve, improve)

}  // namespace ziggs
