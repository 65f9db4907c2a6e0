#include "ops/selection.hpp"

#include <algorithm>

#include "cpu/arguments.hpp"
#include "decode/arguments.hpp"
#include "decode/cpu.hpp"
#include "ops/operands.hpp"
#include "select/grid.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr int max_selection_dim = 256;
constexpr int most_tile_bytes = scored_block_rows * sizeof(float) * 2 * max_selection_dim;

TokenSource source_of(const ConstTensor& tensor, bool fp8 = false) {
  const Axes& strides = tensor.strides;
  return {static_cast<const char*>(tensor.data),
          {strides[0], strides[1], strides[2], strides[3]},
          static_cast<u32>(tensor.shape[2]),
          fp8,
          has_aligned_rows(tensor)};
}

/// Points the parameters into the workspace, and returns how much of it they need.
size_t carve(SelectionParameters& parameters, void* workspace) {
  WorkspaceCarver carver(workspace);
  const u64 lines = parameters.query_summary_count();
  parameters.query_summaries = carver.take<float>(lines * parameters.width());
  if (!parameters.paged())
    parameters.key_summaries = carver.take<float>(parameters.block_summary_count() * parameters.width());
  parameters.scores = carver.take<float>(lines * parameters.columns);
  parameters.rough_scores = carver.take<float>(parameters.shortlist != 0 ? lines * parameters.columns : 0);
  const u64 standings = parameters.shares_standings() ? 0 : parameters.selections() * parameters.columns;
  parameters.standings = carver.take<u32>(standings);
  parameters.log_sums = carver.take<float>(2 * lines);
  return carver.bytes();
}

/// A lane reads 8 to 16 tokens if it can. Past 8 sharers, a warp would read under 64 bytes of each.
u32 sharers_for(int64_t tokens) {
  return tokens < 16 ? 1 : std::bit_floor(static_cast<u32>(std::clamp<int64_t>(tokens / 16, 2, 8)));
}

/// One thread block would take long to combine so many scores, so otherwise idle multiprocessors join it in a cluster.
u32 rankers_for(const SelectionParameters& parameters, int multiprocessors) {
  constexpr u64 least_scores = 16384;
  constexpr u64 most_rankers = 8;
  const u32 heads = parameters.sharing_heads;
  if (heads == 1 || parameters.shortlist != 0 || u64{heads} * parameters.columns < least_scores) return 1;
  return std::bit_floor(std::clamp<u64>(multiprocessors / 2 / parameters.selections(), 1, most_rankers));
}

/// A mass just below 1 must not round up to it.
float mass_of(std::optional<double> mass) {
  return mass.value_or(1) == 1 ? 1 : std::clamp(static_cast<float>(*mass), 0x1p-126F, 0x1.fffffep-1F);
}

}  // namespace

KernelVariant selection_variant(DataType dtype, const Target& target, int arch) {
  return {.file = "selection.cu", .arch = arch, .hopper = target.is_hopper(), .dtype = dtype};
}

GpuSelection::GpuSelection(const Device& device, const Target& target, DataType dtype)
    : device_(device),
      variant_(selection_variant(dtype, target, device.target.arch)),
      summarise_blocks_(device, variant_, "summarise_blocks"),
      summarise_pages_(device, variant_, "summarise_pages"),
      round_(device, variant_, "round_summaries"),
      score_blocks_(device, variant_, "score_blocks", most_tile_bytes),
      score_pages_(device, variant_, "score_pages", most_tile_bytes),
      choose_(device, variant_, "choose_blocks", most_shared_standings * sizeof(u32)) {}

SelectionParameters GpuSelection::describe(const SelectionArguments& arguments, const SelectionOptions& options) const {
  const auto& [q, k, kept] = arguments;
  const SelectionGrid grid(q.shape, k.shape, options);
  check_tensor("q", q, q.shape, variant_.dtype);
  check_tensor("k", k, k.shape, variant_.dtype);
  check_address("kept", kept, 1);
  check_size("on a GPU, the head dim", q.shape[3], 1, max_selection_dim);
  const auto [items, heads, rows, columns] = grid.shape();
  check_size("on a GPU, the number of block rows of all heads", items * heads * rows, 1, INT32_MAX);
  return {.q = source_of(q),
          .k = source_of(k),
          .rule = grid.rule(),
          .query_offset = grid.query_offset(),
          .items = static_cast<u32>(items),
          .kv_heads = static_cast<u32>(k.shape[1]),
          .group = static_cast<u32>(heads / k.shape[1]),
          .sharing_heads = static_cast<u32>(grid.sharing_heads()),
          .rows = static_cast<u32>(rows),
          .columns = static_cast<u32>(columns),
          .dim = static_cast<u32>(q.shape[3]),
          .parts = options.score == BlockScore::mean ? 1U : 2U,
          .top_k = static_cast<u32>(options.top_k.value_or(columns)),
          .shortlist = static_cast<u32>(options.shortlist.value_or(0)),
          .sharers = sharers_for(options.block),
          .mass = mass_of(options.mass),
          .scale = grid.scale(),
          .kept = kept};
}

SelectionParameters GpuSelection::describe(const PageSelectionArguments& arguments) const {
  const RequestTables tables = checked_tables(arguments, variant_.dtype);
  const auto [pages, kv_heads, parts, dim] = arguments.summaries.shape;
  const auto group = static_cast<u32>(arguments.q.shape[1] / kv_heads);
  check_size("the number of requests times heads", tables.count * arguments.q.shape[1], 0, INT32_MAX);
  return {.q = source_of(arguments.q),
          .requests = tables,
          .rule = {arguments.page, arguments.sink_pages, arguments.local_pages, true},
          .items = tables.count,
          .kv_heads = static_cast<u32>(kv_heads),
          .group = group,
          .sharing_heads = group,
          .rows = 1,
          .columns = tables.table_width,
          .dim = static_cast<u32>(dim),
          .parts = static_cast<u32>(parts),
          .top_k = static_cast<u32>(arguments.top_k),
          .sharers = sharers_for(tables.tokens / std::max(tables.count, 1U)),
          .mass = mass_of(arguments.mass),
          .scale = arguments.scale.value_or(default_scale(dim)),
          .key_summaries = const_cast<void*>(arguments.summaries.data),
          .selection = arguments.selection,
          .selection_width = static_cast<u32>(selection_width(arguments))};
}

size_t GpuSelection::workspace_bytes(SelectionParameters parameters) { return carve(parameters, nullptr); }

void GpuSelection::score(const SelectionParameters& parameters, Stream stream) const {
  const u32 lines = parameters.paged() ? scored_page_rows : scored_block_rows;
  const u64 blocks =
      parameters.planes() * ceil_div(parameters.lines(), lines) * ceil_div(parameters.columns, scored_columns);
  check_size("the number of tiles of scores", static_cast<int64_t>(blocks), 1, INT32_MAX);
  (parameters.paged() ? score_pages_ : score_blocks_)
      .launch({static_cast<int64_t>(blocks), 32 * scoring_warps,
               static_cast<int>(sizeof(float) * lines * parameters.width()), variant_.hopper},
              stream, parameters);
}

void GpuSelection::run(SelectionParameters parameters, Workspace workspace, Stream stream) const {
  if (parameters.items == 0) return;
  check_workspace(workspace, carve(parameters, workspace.data));
  const DeviceScope scope(device_);
  const auto launch = [&](const Kernel& kernel, u64 threads) {
    Grid grid = elementwise_grid(device_, static_cast<int64_t>(threads));
    grid.dependent = variant_.hopper;
    kernel.launch(grid, stream, parameters);
  };
  const u64 query_summaries = parameters.query_summary_count();
  const u64 key_summaries = parameters.block_summary_count();
  launch(summarise_blocks_,
         32 * (parameters.summarising_warps(query_summaries) + parameters.summarising_warps(key_summaries)));
  score(parameters, stream);
  if (parameters.shortlist != 0) {
    launch(round_, 32 * (query_summaries + key_summaries));
    SelectionParameters rough = parameters;
    rough.scores = parameters.rough_scores;
    score(rough, stream);
  }
  // A thread block's fixed costs grow with its warps, so it has as few as fill the GPU.
  const u64 filling = u64{1024} * device_.target.multiprocessors / parameters.selections();
  const u64 useful = std::max<u64>(parameters.columns, 32 * std::bit_ceil(u64{parameters.sharing_heads}));
  const u64 threads = std::bit_floor(std::clamp<u64>(std::min(filling, useful), 32, 1024));
  const int smem_bytes = parameters.shares_standings() ? static_cast<int>(parameters.columns * sizeof(u32)) : 0;
  parameters.rankers = variant_.hopper ? rankers_for(parameters, device_.target.multiprocessors) : 1;
  choose_.launch({static_cast<int64_t>(parameters.selections() * parameters.rankers), static_cast<int>(threads),
                  smem_bytes, variant_.hopper, static_cast<int>(parameters.rankers)},
                 stream, parameters);
}

void GpuSelection::summarise(const PageSummaryArguments& arguments, Stream stream) const {
  const RequestTables tables = checked_tables(arguments, variant_.dtype);
  const PagedTensor& k = arguments.k;
  const int64_t most_tokens = int64_t{tables.table_width} * tables.page;
  const SelectionParameters parameters{
      .k = source_of({k.data, variant_.dtype, k.shape, k.strides}, k.fp8),
      .requests = tables,
      .items = tables.count,
      .kv_heads = static_cast<u32>(k.shape[1]),
      .dim = static_cast<u32>(k.shape[3]),
      .parts = static_cast<u32>(arguments.summaries.shape[2]),
      .new_tokens = static_cast<u32>(std::min(arguments.new_tokens.value_or(most_tokens), most_tokens)),
      .sharers = sharers_for(tables.page),
      .key_summaries = arguments.summaries.data};
  const auto threads =
      static_cast<int64_t>(32 * parameters.summarising_warps(parameters.planes() * parameters.new_pages()));
  if (threads == 0) return;
  const DeviceScope scope(device_);
  summarise_pages_.launch(elementwise_grid(device_, threads), stream, parameters);
}

namespace {

std::shared_ptr<const GpuSelection> selection_on(std::optional<int> device, DataType dtype) {
  if (device == cpu_device) return nullptr;
  const Device& opened = open_device(device);
  return std::make_shared<const GpuSelection>(opened, opened.target, dtype);
}

}  // namespace

SelectionPlan::SelectionPlan(DataType dtype, std::optional<int> device)
    : dtype_(dtype), gpu_(selection_on(device, dtype)) {}

size_t SelectionPlan::workspace_bytes(const SelectionArguments& arguments, const SelectionOptions& options) const {
  return gpu_ ? GpuSelection::workspace_bytes(gpu_->describe(arguments, options)) : 0;
}

void SelectionPlan::run(const SelectionArguments& arguments, const SelectionOptions& options, Workspace workspace,
                        Stream stream) const {
  if (gpu_) return gpu_->run(gpu_->describe(arguments, options), workspace, stream);
  check_tensor("q", arguments.q, arguments.q.shape, dtype_);
  select_blocks_on_cpu(arguments, options);
}

PageSelectionPlan::PageSelectionPlan(DataType dtype, std::optional<int> device)
    : dtype_(dtype), gpu_(selection_on(device, dtype)) {}

void PageSelectionPlan::summarise(const PageSummaryArguments& arguments, Stream stream) const {
  if (gpu_) return gpu_->summarise(arguments, stream);
  summarise_pages_on_cpu(arguments, dtype_);
}

size_t PageSelectionPlan::workspace_bytes(const PageSelectionArguments& arguments) const {
  return gpu_ ? GpuSelection::workspace_bytes(gpu_->describe(arguments)) : 0;
}

void PageSelectionPlan::run(const PageSelectionArguments& arguments, Workspace workspace, Stream stream) const {
  if (gpu_) return gpu_->run(gpu_->describe(arguments), workspace, stream);
  select_pages_on_cpu(arguments, dtype_);
}

}  // namespace ziggs
