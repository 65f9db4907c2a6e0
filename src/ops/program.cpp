#include "ops/program.hpp"

#include <algorithm>

#include "cpu/options.hpp"
#include "gpu/shared_bytes.hpp"
#include "ops/attention.hpp"
#include "ops/operands.hpp"
#include "schedule/tile_lists.hpp"
#include "support/math.hpp"
#include "support/parallel.hpp"
#include "target/configs.hpp"

namespace ziggs {
namespace {

Records legal_records(const Workload& workload, const Program& program) {
  const Goal& goal = workload.goal;
  if (const auto reason = why_illegal(goal.operation, program.recipe.kernel, goal.problem, goal.target)) {
    refuse("the kernel '", describe(program.recipe.kernel), "' cannot run on the ", goal.target.name, ": ", *reason,
           ".");
  }
  return build_records(workload, program);
}

bool has_dead_pairs(const Workload& workload) {
  const BlockLayout& blocks = *workload.blocks;
  return std::ssize(blocks.columns()) * blocks.block() * blocks.block() != workload.mask.live_pairs();
}

/// Brings each sheet's pages to the device, and turns the launch's page numbers into their addresses.
std::vector<std::shared_ptr<const std::byte>> place_pages(const Device& device, const Records& records,
                                                          Launch& launch) {
  const size_t page_bytes = records.shape.page_bytes();
  std::vector<size_t> firsts;
  for (const SheetRecords& sheet : records.sheets) firsts.push_back(sheet.tasks.front().first * page_bytes);
  firsts.push_back(records.pages.size());
  std::ranges::sort(firsts);
  std::vector<std::span<const std::byte>> parts;
  for (size_t at = 0; at + 1 < firsts.size(); ++at) {
    parts.emplace_back(&records.pages[firsts[at]], firsts[at + 1] - firsts[at]);
  }
  auto places = share_on_device(device, parts);
  for (Work& work : launch.work) {
    const size_t offset = work.stretch.first_page * page_bytes;
    const size_t part = std::ranges::upper_bound(firsts, offset) - firsts.begin() - 1;
    work.stretch.first_page = reinterpret_cast<uintptr_t>(places[part].get() + (offset - firsts[part]));
  }
  return places;
}

}  // namespace

KernelVariant program_variant(const Goal& goal, const KernelShape& shape, int arch) {
  return {"program.cu", arch, goal.target.is_hopper(), goal.problem.dtype, shape};
}

void load_default_kernels(const Device& device, const Goal& goal) {
  const std::vector<KernelConfig> configs = default_configs(goal.operation, goal.problem, goal.target);
  parallel_for(configs.size(), [&](size_t at) {
    const KernelShape shape = kernel_shape(goal.operation, configs[at], goal.problem);
    try {
      Kernel(device, program_variant(goal, shape, device.target.arch), "run_program", shape.smem_bytes());
    } catch (const Error&) {  // A deployment without NVRTC has only some. A plan that needs another says so.
    }
  });
}

size_t notes_workspace_bytes(const Operands& operands, size_t passes) {
  return passes < 2 ? 0 : round_up(count_notes(operands.held) * sizeof(Notes), panel_row_bytes);
}

void take_notes(Operands& operands, Workspace& workspace, size_t passes) {
  const size_t front = notes_workspace_bytes(operands, passes);
  operands.notes = static_cast<Notes*>(workspace.data);
  workspace = {static_cast<char*>(workspace.data) + front, workspace.bytes - front};
}

/// The dense operands, by the part that each plays in the kernel. Those that it lacks have no elements.
struct GpuProgram::Tensors {
  ConstTensor held;
  ConstTensor held_values;
  ConstTensor keys;
  ConstTensor values;
  ConstTensor forward_out;
  Tensor out;
  Tensor key_out;

  static constexpr std::array inputs{&Tensors::held, &Tensors::held_values, &Tensors::keys, &Tensors::values,
                                     &Tensors::forward_out};
  static constexpr std::array outputs{&Tensors::out, &Tensors::key_out};
};

/// A run's workspace.
struct GpuProgram::Scratch {
  Tensors given;
  Tensors staged;  ///< With a stand-in for each tensor whose rows are not aligned.
  u32* queue_counter = nullptr;
  float* partials = nullptr;
  float* sums = nullptr;
  Notes* estimates = nullptr;
  Peak* peaks = nullptr;
  size_t bytes = 0;
};

GpuProgram::GpuProgram(const Device& device, const Workload& workload, const Program& program)
    : GpuProgram(device, workload, program, legal_records(workload, program)) {}

GpuProgram::GpuProgram(const Device& device, Goal goal, const Recipe& recipe, const KernelShape& shape)
    : device_(device),
      goal_(std::move(goal)),
      recipe_(recipe),
      shape_(shape),
      variant_(program_variant(goal_, shape_, device.target.arch)),
      main_(device, variant_, "run_program", shape_.smem_bytes()),
      copy_(device, variant_, "copy_elements"),
      finish_(device, variant_, shape_.step == StepKind::sddmm ? "narrow_sums" : "merge_partials") {
  if (shape_.step == StepKind::query_gradients) {
    before_.emplace(device, variant_, "begin_notes");
    sinks_.emplace(device, variant_, "sum_sink_gradients");
  } else if (shape_.step == StepKind::sddmm) {
    before_.emplace(device, variant_, "zero_pieces");
  }
}

GpuProgram::GpuProgram(const Device& device, const Workload& workload, const Program& program, const Records& records)
    : GpuProgram(device, workload.goal, program.recipe, records.shape) {
  wanted_ = contiguous_operands(workload);
  token_masks_ = DeviceBuffer::holding(device, records.token_masks);
  listed_pairs_ = DeviceBuffer::holding(device, records.listed_pairs);
  held_order_ = DeviceBuffer::holding(device, records.held_order);
  streamed_order_ = DeviceBuffer::holding(device, records.streamed_order);
  merge_sources_ = DeviceBuffer::holding(device, records.merge_sources);
  Launch launch = build_launch(records, program, workload);
  blocks_ = launch.blocks;
  queued_ = launch.queued;
  partial_bytes_ = size_t{launch.partials} * partial_floats(shape_) * sizeof(float);
  pages_ = place_pages(device, records, launch);
  work_ = DeviceBuffer::holding(device, launch.work);
  merges_ = DeviceBuffer::holding(device, launch.merges);
  has_dead_pairs_ = shape_.step == StepKind::sddmm && has_dead_pairs(workload);
  has_spare_blocks_ = workload.mask.shape().batch > 1;
  if (has_dead_pairs_ && !shape_.listed) dead_pieces_ = DeviceBuffer::holding(device, dead_pieces(workload));
}

GpuProgram::Tensors GpuProgram::tensors_of(const Operands& operands) const {
  const AttentionGradients& to = operands.gradients;
  const ConstTensor& q = operands.held;
  const ConstTensor& k = operands.keys;
  const ConstTensor& v = operands.values;
  if (shape_.step == StepKind::query_gradients) return {q, to.out, k, v, operands.out, {}, to.q};
  if (shape_.step == StepKind::key_gradients) return {k, v, q, to.out, {}, to.v, to.k};
  if (shape_.step == StepKind::sddmm) return {.held = q, .keys = k};
  if (shape_.dense_transposed) return {.values = swap_last_axes(v), .out = swap_last_axes(operands.out)};
  return {.held = q, .keys = k, .values = v, .out = operands.out};
}

GpuProgram::Scratch GpuProgram::carve(const Operands& operands, void* workspace) const {
  if (wanted_) check_operands(operands, goal_.operation, *wanted_);
  check_features(operands.options, goal_.problem.features);
  const Tensors given = tensors_of(operands);
  Scratch scratch{.given = given, .staged = given};
  WorkspaceCarver carver(workspace);
  if (queued_) scratch.queue_counter = carver.take<u32>(1);
  scratch.partials = static_cast<float*>(carver.take(partial_bytes_));
  const auto stand_in = [&](auto& tensor) {
    if (const auto padded = tensor.elements() > 0 ? carver.stand_in(tensor) : std::nullopt) tensor = *padded;
  };
  for (const auto input : Tensors::inputs) stand_in(scratch.staged.*input);
  for (const auto output : Tensors::outputs) stand_in(scratch.staged.*output);
  if (shape_.float_sums && operands.out.dtype != DataType::fp32) {
    scratch.sums = carver.take<float>(operands.out.elements());
  }
  if (shape_.step == StepKind::query_gradients) {
    scratch.estimates = carver.take<Notes>(count_notes(operands.held));
    scratch.peaks = carver.take<Peak>(count_notes(operands.held) * piece_tokens);
  }
  scratch.bytes = carver.bytes();
  return scratch;
}

size_t GpuProgram::workspace_bytes(const Operands& operands) const { return carve(operands, nullptr).bytes; }

void GpuProgram::run(const Operands& operands, Workspace workspace, Stream stream) const {
  run(operands, {work_.data<Work>(), token_masks_.data<u32>(), blocks_, {}, merges_.data<Merge>()}, workspace, stream);
}

void GpuProgram::run(const Operands& operands, Tasks tasks, Workspace workspace, Stream stream) const {
  const Scratch scratch = carve(operands, workspace.data);
  check_workspace(workspace, scratch.bytes);
  const DeviceScope scope(device_);
  if (queued_) {
    tasks.queue = {scratch.queue_counter, static_cast<u32>(work_.bytes() / sizeof(Work))};
    fill_on_device(scratch.queue_counter, 0, sizeof(u32), stream);
  }
  const auto copy = [&](const ConstTensor& from, const ConstTensor& to) {
    if (from.data == to.data) return;
    copy_tensor(device_, copy_, from, {const_cast<void*>(to.data), to.dtype, to.shape, to.strides}, stream);
  };
  for (const auto input : Tensors::inputs) copy(scratch.given.*input, scratch.staged.*input);
  if (shape_.step == StepKind::sddmm) {
    run_sddmm(operands, tasks, scratch, stream);
  } else {
    run_dense(operands, tasks, scratch, stream);
  }
  for (const auto output : Tensors::outputs) copy(scratch.staged.*output, scratch.given.*output);
}

Feed GpuProgram::feed(const Tensors& tensors, const Tasks& tasks) const {
  Feed feed{.held_order = held_order_.data<u32>(),
            .streamed_order = streamed_order_.data<u32>(),
            .work = tasks.work,
            .queue = tasks.queue,
            .held_unit_strips = static_cast<u32>(recipe_.row_tokens() / piece_tokens),
            .streamed_unit_strips = static_cast<u32>(recipe_.column_tokens() / piece_tokens),
            .use_tensor_maps = variant_.hopper && !shape_.gathers};
  const auto describe = [&](Operand& operand, const ConstTensor& tensor, int box_rows,
                            int box_bytes = panel_row_bytes) {
    if (tensor.elements() == 0) return;
    feed.use_tensor_maps = feed.use_tensor_maps && fits_tensor_map(tensor);
    if (feed.use_tensor_maps) operand.map = make_tensor_map(tensor, box_rows, box_bytes);
    operand.rows = rows_of(tensor);
  };
  describe(feed.held, tensors.held, recipe_.row_tokens());
  describe(feed.held_values, tensors.held_values, recipe_.row_tokens());
  describe(feed.keys, tensors.keys, recipe_.column_tokens());
  if (shape_.dense_transposed) {
    describe(feed.values, tensors.values, shape_.value_dim, shape_.keys * shape_.element_bytes);
  } else {
    describe(feed.values, tensors.values, recipe_.column_tokens());
  }
  return feed;
}

ProgramParameters GpuProgram::parameters(const Operands& operands, const Tensors& tensors, const Tasks& tasks) const {
  const ConstTensor sparse = shape_.step == StepKind::sddmm ? ConstTensor(operands.out) : operands.sparse;
  return {.feed = feed(tensors, tasks),
          .sparse = {.data = static_cast<char*>(const_cast<void*>(sparse.data)),
                     .item_elements = sparse.strides[0],
                     .listed_pairs = listed_pairs_.data<u32>(),
                     .block = static_cast<u32>(sparse.shape[3]),
                     .read_once = goal_.problem.value_dim <= shape_.value_dim &&
                                  (sparse.shape[0] == 1 || sparse.strides[0] != 0),
                     .scale = operands.scale},
          .token_masks = tasks.token_masks};
}

void GpuProgram::launch(const ProgramParameters& parameters, const Tasks& tasks, Stream stream) const {
  const bool follows_own_launch = shape_.backward() || (parameters.feed.queue.counter != nullptr && !queued_);
  main_.launch({tasks.blocks, shape_.threads(), shape_.smem_bytes(), variant_.hopper && follows_own_launch}, stream,
               parameters);
  const auto merges = static_cast<int64_t>(merges_.bytes() / sizeof(Merge));
  const bool planned = tasks.merge_count != nullptr;
  if (merges == 0 && !planned) return;
  // A dependent launch would read planned merges too early.
  const Grid grid = planned
                        ? Grid{8 * goal_.target.multiprocessors, merge_threads}
                        : Grid{ceil_div<int64_t>(merges * piece_tokens * merge_threads_per_row(shape_), merge_threads),
                               merge_threads, 0, variant_.hopper};
  finish_.launch(grid, stream,
                 MergeParameters{parameters.output, parameters.options, parameters.query_pass, tasks.merges,
                                 static_cast<u32>(merges), tasks.merge_count, merge_sources_.data<u32>()});
}

void GpuProgram::run_dense(const Operands& operands, const Tasks& tasks, const Scratch& scratch, Stream stream) const {
  const Tensors& tensors = scratch.staged;
  const Axes& held = shape_.step == StepKind::key_gradients ? operands.keys.shape : operands.out.shape;
  ProgramParameters all = parameters(operands, tensors, tasks);
  all.output = {.out = rows_of(tensors.out),
                .key_out = rows_of(tensors.key_out),
                .held_order = all.feed.held_order,
                .partials = tasks.partials != nullptr ? tasks.partials : scratch.partials,
                .bias = operands.bias,
                .log_sum_exp = operands.log_sum_exp,
                .heads = static_cast<u32>(held[1]),
                .held_tokens = static_cast<u32>(held[2])};
  if (shape_.attends()) set_attention_options(all, operands, shape_);

  const auto [batch, heads, queries, dim] = operands.held.shape;
  const NoteArray notes{operands.notes, static_cast<u32>(heads), note_strips(queries)};
  all.feed.notes = notes;
  if (shape_.step == StepKind::query_gradients) {
    all.feed.notes.data = scratch.estimates;
    all.query_pass = {.estimates = all.feed.notes,
                      .notes = notes.data,
                      .peaks = scratch.peaks,
                      .keys = all.feed.keys.rows,
                      .head_group = static_cast<u32>(goal_.problem.head_group()),
                      .to_log_sum_exp = operands.gradients.log_sum_exp,
                      .forward_out = rows_of(tensors.forward_out)};
    const size_t strips = count_notes(operands.held);
    before_->launch({ceil_div<int64_t>(strips * piece_tokens, note_threads), note_threads}, stream,
                    NoteParameters{all.query_pass, operands.log_sum_exp, strips});
    if (all.options.precise) {
      // A run before the one that counts makes the estimates exact.
      ProgramParameters trial = all;
      std::swap(trial.query_pass.estimates.data, trial.query_pass.notes);
      trial.feed.notes = trial.query_pass.estimates;
      launch(trial, tasks, stream);
      all.query_pass.forward_out.data = nullptr;
    }
  }
  launch(all, tasks, stream);
  if (float* to_sinks = operands.gradients.sink_logits; sinks_ && to_sinks != nullptr) {
    sinks_->launch({heads, sink_threads}, stream, notes, static_cast<u32>(batch), all.options.sink_logits, to_sinks);
  }
}

/// An inner dim that is too wide for the registers takes several passes, which add up in fp32.
void GpuProgram::run_sddmm(Operands operands, const Tasks& tasks, const Scratch& scratch, Stream stream) const {
  const int64_t elements = operands.out.elements();
  if (elements == 0) return;
  void* const result = operands.out.data;
  if (scratch.sums != nullptr) operands.out.data = scratch.sums;
  // Every sum is narrowed into the result, so none may be left as the workspace had it.
  if ((has_dead_pairs_ && shape_.listed) || (scratch.sums != nullptr && has_spare_blocks_)) {
    const size_t bytes = elements * (shape_.float_sums ? sizeof(float) : sizeof(uint16_t));
    fill_on_device(operands.out.data, 0, bytes, stream);
  } else if (const auto count = static_cast<int64_t>(dead_pieces_.bytes() / sizeof(u64)); count > 0) {
    before_->launch(elementwise_grid(device_, 32 * count), stream, operands.out.data,
                    static_cast<u32>(operands.out.shape[3]), dead_pieces_.data(), count);
  }
  for (int64_t first = 0; first < goal_.problem.head_dim; first += shape_.head_dim) {
    ProgramParameters all = parameters(operands,
                                       {.held = slice(scratch.staged.held, first, shape_.head_dim),
                                        .keys = slice(scratch.staged.keys, first, shape_.head_dim)},
                                       tasks);
    all.sparse.add = first > 0;
    launch(all, tasks, stream);
  }
  if (scratch.sums != nullptr)
    finish_.launch(elementwise_grid(device_, elements), stream, scratch.sums, result, elements);
}

}  // namespace ziggs
