// The audit on a GPU, which selects and attends. The host compares what comes of that.
#include "select/audit.hpp"

#include "cpu/arguments.hpp"
#include "ops/operands.hpp"
#include "ops/selection.hpp"
#include "support/text.hpp"
#include "ziggs/dynamic.hpp"

namespace ziggs {
namespace {

class GpuAudit {
 public:
  GpuAudit(const AuditArguments& arguments, const SelectionOptions& options, Stream stream, std::optional<int> ordinal)
      : arguments_(arguments),
        grid_(audit_grid(arguments, options)),
        stream_(stream),
        device_(open_device(ordinal)),
        scope_(device_),
        attention_(problem(), ordinal),
        selection_(device_, device_.target, arguments.q.dtype) {}

  Audit run() {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    check_cuda(driver().cuStreamIsCapturing(stream_, &status), "ask about a stream");
    if (status != CU_STREAM_CAPTURE_STATUS_NONE) refuse("a CUDA graph cannot capture an audit, which synchronises.");

    const Axes& shape = grid_.shape();
    const DeviceBuffer selected = select();
    const AttentionResults sparse = attend(selected, shape);
    const AttentionResults dense =
        attend(DeviceBuffer::holding(device_, std::vector<char>(shape[2] * shape[3], 1)), {1, 1, shape[2], shape[3]});
    const std::byte* kept = to_host(selected);

    std::vector<char> dropped(arguments_.dropped == nullptr ? 0 : selected.bytes());
    std::vector<float> mass(arguments_.mass == nullptr ? 0 : queries());
    const Audit audit = sum_up_audit(
        {.q = to_host(arguments_.q),
         .k = to_host(arguments_.k),
         .dropped = dropped.empty() ? nullptr : reinterpret_cast<bool*>(dropped.data()),
         .mass = mass.empty() ? nullptr : mass.data()},
        grid_,
        {[&](const BlockRow& row) {
           const auto* first = reinterpret_cast<const bool*>(kept) + grid_.offset(row, row.first_head);
           return std::vector<bool>(first, first + shape[3]);
         },
         [&](const BlockRow& row, int64_t head, auto&) { return compare_results(sparse, dense, grid_, row, head); }});
    copy_to_device(arguments_.dropped, std::as_bytes(std::span(dropped)));
    copy_to_device(arguments_.mass, std::as_bytes(std::span(mass)));
    return audit;
  }

 private:
  [[nodiscard]] int64_t queries() const { return arguments_.q.elements() / arguments_.q.shape[3]; }

  [[nodiscard]] DynamicProblem problem() const {
    const auto& [q, k, v, dropped, mass] = arguments_;
    const int64_t block = grid_.options().block;
    if (block % 16 != 0)
      refuse("block is ", block, ", but an audit on a GPU needs a multiple of 16. The CPU takes any.");
    const auto size = [](int64_t length) {
      check_size("on a GPU, an axis", length, 1, INT32_MAX);
      return static_cast<int>(length);
    };
    return {{size(q.shape[0]), size(q.shape[1]), size(k.shape[1]), size(q.shape[3]), size(v.shape[3]), q.dtype},
            static_cast<int>(block)};
  }

  [[nodiscard]] DeviceBuffer select() const {
    DeviceBuffer kept(device_, Tensor::contiguous(nullptr, {}, grid_.shape()).elements());
    const auto parameters = selection_.describe({arguments_.q, arguments_.k, kept.data<bool>()}, grid_.options());
    const DeviceBuffer workspace(device_, GpuSelection::workspace_bytes(parameters));
    selection_.run(parameters, {workspace.data(), workspace.bytes()}, stream_);
    return kept;
  }

  AttentionResults attend(const DeviceBuffer& blocks, const Axes& shape) {
    const auto& [q, k, v, dropped, mass] = arguments_;
    const DeviceBuffer out(device_, queries() * v.shape[3] * element_bytes(q.dtype));
    const DeviceBuffer log_sum_exp(device_, queries() * sizeof(float));
    const Axes out_shape{q.shape[0], q.shape[1], q.shape[2], v.shape[3]};
    const DynamicMask mask{MaskForm::blocks, blocks.data(), shape, grid_.options().causal};
    const AttentionArguments arguments{q,
                                       k,
                                       v,
                                       Tensor::contiguous(out.data(), q.dtype, out_shape),
                                       log_sum_exp.data<float>(),
                                       grid_.scale(),
                                       {.query_offset = grid_.query_offset()}};
    const DeviceBuffer workspace(device_, attention_.workspace_bytes(mask, arguments));
    attention_.run(mask, arguments, {workspace.data(), workspace.bytes()}, stream_);
    return {ConstTensor::contiguous(to_host(out), q.dtype, out_shape),
            reinterpret_cast<const float*>(to_host(log_sum_exp))};
  }

  const std::byte* to_host(const DeviceBuffer& buffer) {
    check_cuda(driver().cuStreamSynchronize(stream_), "run an audit");
    buffer.download(host_copies_.emplace_back(buffer.bytes()));
    return host_copies_.back().data();
  }

  ConstTensor to_host(const ConstTensor& tensor) {
    const DeviceBuffer packed(device_, tensor.elements() * element_bytes(tensor.dtype));
    const Kernel copy(device_, selection_variant(tensor.dtype, device_.target, device_.target.arch), "copy_elements");
    copy_tensor(device_, copy, tensor, Tensor::contiguous(packed.data(), tensor.dtype, tensor.shape), stream_);
    return ConstTensor::contiguous(to_host(packed), tensor.dtype, tensor.shape);
  }

  AuditArguments arguments_;
  SelectionGrid grid_;
  Stream stream_;
  const Device& device_;
  DeviceScope scope_;
  DynamicAttentionPlan attention_;
  GpuSelection selection_;
  std::vector<std::vector<std::byte>> host_copies_;
};

}  // namespace

Audit audit_on_gpu(const AuditArguments& arguments, const SelectionOptions& options, Stream stream,
                   std::optional<int> device) {
  return GpuAudit(arguments, options, stream, device).run();
}

}  // namespace ziggs
