#include "ops/packed_kernels.hpp"

#include <algorithm>

namespace ziggs {

KernelVariant product_variant(const PackedLinearProblem& problem, const packed::TileShape& tile, const Target& target,
                              int arch) {
  return {.file = "packed_product.cu",
          .arch = arch,
          .hopper = target.is_hopper(),
          .dtype = problem.out,
          .constants =
              concat(weight_constants(problem.layout.type, target), "#define ZIGGS_TILE ", tile.warpgroups, ", ",
                     tile.slabs, ", ", tile.tokens, ", ", tile.cluster_blocks, "\n#define ZIGGS_CLUSTER ",
                     tile.cluster_blocks > 1, "\nconstexpr unsigned smem_limit_bytes = ", target.smem_bytes, ";\n")};
}

PackedKernels::PackedKernels(const Device& device, const Target& target, const PackedLinearProblem& problem,
                             const packed::TileShape& tile)
    : device_(device),
      layout_(problem.layout),
      slabs_(slab_layout(layout_)),
      tile_(tile),
      hopper_(target.is_hopper()),
      multiprocessors_(target.multiprocessors),
      shared_(map_shared_memory(tile, weight_bytes(layout_.type), element_bytes(problem.out), target.smem_bytes)),
      lifter_(device, target, layout_, problem.x),
      product_(device, product_variant(problem, tile, target, device.target.arch), "packed_product",
               static_cast<int>(shared_.bytes)) {}

struct PackedKernels::Scratch {
  bool reads_x;  ///< The product takes its plain windows from x itself.
  LiftedTokens lifted;
  std::span<u32> arrivals;
  void* partials;
  size_t bytes;
};

PackedKernels::Scratch PackedKernels::carve(const ConstTensor& x, const packed::TileOrder& order,
                                            void* workspace) const {
  WorkspaceCarver carver(workspace);
  const bool reads_x = !is_quantised(layout_.type) && has_aligned_rows(x) && fits_tensor_map(x);
  const u32 counters = order.split_tiles * tile_.cluster_blocks * tile_.warpgroups;
  const size_t split_sums = size_t{order.split_tiles} * order.pieces * tile_.cluster_rows() * tile_.tokens;
  return {.reads_x = reads_x,
          .lifted = lifter_.carve(x.shape[2], !reads_x, carver),
          .arrivals = {carver.take<u32>(counters), counters},
          .partials = carver.take<u32>(split_sums),
          .bytes = carver.bytes()};
}

size_t PackedKernels::workspace_bytes(const PackedLinearArguments& arguments, const packed::TileOrder& order) const {
  return carve(arguments.x, order, nullptr).bytes;
}

void PackedKernels::run(const void* weights, const PackedLinearArguments& arguments, const packed::TileOrder& order,
                        Workspace workspace, Stream stream) const {
  const auto& [x, bias, out] = arguments;
  const Scratch scratch = carve(x, order, workspace.data);
  check_workspace(workspace, scratch.bytes);
  const DeviceScope scope(device_);
  // A run of windows that is empty is never read, but its map is prefetched.
  const auto operand = [&](const ConstTensor& tensor, const ConstTensor& other) {
    const ConstTensor& rows = tensor.data != nullptr ? tensor : other;
    const auto share = static_cast<int>(tile_.tokens / tile_.cluster_blocks);
    const auto tail = static_cast<int>(x.shape[2] % share);
    const TensorMap map = hopper_ ? make_tensor_map(rows, share) : TensorMap{};
    return packed::Windows{{map, rows_of(rows)}, hopper_ && tail > 0 ? make_tensor_map(rows, tail) : map};
  };
  const ConstTensor plain = scratch.reads_x ? x : ConstTensor(scratch.lifted.plain);
  const bool aligned = has_aligned_rows(out) && fits_tensor_map(out);
  const char* slabs = static_cast<const char*>(weights);
  const packed::ProductParameters parameters{
      .plain = operand(plain, scratch.lifted.extra),
      .extra = operand(scratch.lifted.extra, plain),
      .plain_is_lifted = !scratch.reads_x,
      .plain_slots = static_cast<u32>(slabs_.plain_slots),
      .slots = static_cast<u32>(slabs_.slots),
      .slabs = slabs,
      .row_scales = reinterpret_cast<const float*>(slabs + slabs_.scales_offset),
      .token_scales = scratch.lifted.scales,
      .bias = bias.shape == Axes{} ? nullptr : bias.data,
      .bias_stride = bias.strides[3],
      .bias_bytes = static_cast<u32>(element_bytes(bias.dtype)),
      .bias_is_fp16 = bias.dtype == DataType::fp16,
      .out = {hopper_ && aligned ? make_tensor_map(out, shared_.stage_tokens) : TensorMap{}, rows_of(out)},
      .out_element_bytes = out.strides[3] * element_bytes(out.dtype),
      .out_is_aligned = aligned,
      .order = order,
      .partials = scratch.partials,
      .arrivals = scratch.arrivals.data()};
  const int64_t clusters = std::min<int64_t>(multiprocessors_ / tile_.cluster_blocks, order.turns());
  lifter_.run(x, scratch.lifted, scratch.arrivals, stream);
  product_.launch(
      {clusters * tile_.cluster_blocks, static_cast<int>(tile_.threads()), static_cast<int>(shared_.bytes), hopper_},
      stream, parameters);
}

}  // namespace ziggs
