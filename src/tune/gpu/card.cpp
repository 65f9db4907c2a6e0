// Runs the tuner's candidates on a GPU.
#include "tune/card.hpp"

#include <array>
#include <random>
#include <utility>

#include "cpu/elements.hpp"
#include "cpu/reference.hpp"
#include "ops/program.hpp"
#include "tune/gpu/bench.hpp"
#include "tune/gpu/inputs.hpp"
#include "tune/gpu/timer.hpp"
#include "tune/gpu/trial.hpp"

namespace ziggs {
namespace {

constexpr size_t sampled_rows = 192;

size_t bytes_of(const ConstTensor& tensor) { return tensor.elements() * element_bytes(tensor.dtype); }

/// The first and the last row, where global rows and ragged ends lie, and a random spread.
std::vector<RowIndex> sample_rows(const Axes& shape) {
  if (shape[1] == 0) return {};
  std::vector<RowIndex> rows{{0, 0, 0}, {shape[0] - 1, shape[1] - 1, shape[2] - 1}};
  std::mt19937_64 random;
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  while (rows.size() < sampled_rows) rows.push_back({below(shape[0]), below(shape[1]), below(shape[2])});
  return rows;
}

std::array<ConstTensor*, 5> inputs_of(Operands& operands) {
  return {&operands.held, &operands.keys, &operands.values, &operands.sparse, &operands.gradients.out};
}

/// What is checked. A key's gradient and its value's share a row.
Tensor result_of(Operation operation, const Operands& operands) {
  if (!is_backward(operation)) return operands.out;
  if (operation == Operation::backward_queries) return operands.gradients.q;
  Axes shape = operands.keys.shape;
  shape[3] += operands.values.shape[3];
  return Tensor::contiguous(nullptr, operands.out.dtype, shape);
}

Contender contender_of(const Device& device, const Workload& workload, const Program& program) {
  const auto plan = std::make_shared<const GpuProgram>(device, workload, program);
  return {[=](const Operands& operands) { return plan->workspace_bytes(operands); },
          [=](const Operands& operands, Workspace workspace) { plan->run(operands, workspace, nullptr); }};
}

/// One workload's tensors, which all its candidates share.
class Bench {
 public:
  Bench(const Device& device, std::shared_ptr<const Workload> workload)
      : device_(device),
        workload_(std::move(workload)),
        variant_{.file = "tuning.cu", .arch = device.target.arch, .dtype = workload_->goal.problem.dtype},
        largest_difference_(device, variant_, "largest_difference"),
        operands_(contiguous_operands(*workload_)),
        result_(result_of(workload_->goal.operation, operands_)),
        out_(device, bytes_of(result_)),
        accepted_(device, out_.bytes()),
        timer_(device) {
    for (ConstTensor* input : inputs_of(operands_)) input->data = inputs_.emplace_back(random_buffer(*input)).data();
    if (is_backward(workload_->goal.operation)) run_earlier_passes();

    Operands host = operands_;
    std::vector<std::unique_ptr<std::byte[]>> copies;  // NOLINT(*-c-arrays)
    const auto download = [&]<class Element>(Element*& data) {
      const auto buffer = std::ranges::find(inputs_, data, &DeviceBuffer::data<Element>);
      if (data == nullptr) return;
      copies.push_back(std::make_unique_for_overwrite<std::byte[]>(buffer->bytes()));  // NOLINT(*-c-arrays)
      buffer->download({copies.back().get(), buffer->bytes()});
      data = reinterpret_cast<Element*>(copies.back().get());
    };
    for (ConstTensor* input : inputs_of(host)) download(input->data);
    download(host.log_sum_exp);
    download(host.notes);
    reference_ = reference_rows(*workload_, host, sample_rows(result_.shape));
  }

  /// Compares sampled rows with float64, and every element with the first output that passed.
  void check(const Contender& contender) {
    out_.fill(has_spare_blocks() ? 0 : poison);
    run(contender);
    const double allowed = allowed_error(reference_);
    for (const ReferenceRow& reference : reference_) {
      const auto [item, head, row] = reference.index;
      if (const double error = row_error(reference, download_row(item, head, row)); error > allowed) {
        fail("row [", item, ", ", head, ", ", row, "] is off by ", error, ", but at most ", allowed, " is allowed.");
      }
    }
    // The sample may miss the largest errors, so two right kernels can differ by more than it allows.
    const float difference = difference_from(any_accepted_ ? accepted_ : out_);
    if (!(difference <= 4 * allowed)) fail("an output is off by ", difference, ".");
    if (!std::exchange(any_accepted_, true)) std::swap(out_, accepted_);
  }

  std::vector<double> time(const Contender& contender, int runs) {
    return timer_.time([&] { run(contender); }, runs);
  }

  void enqueue(const Contender& contender) { run(contender); }

 private:
  [[nodiscard]] bool has_spare_blocks() const {
    return workload_->goal.operation == Operation::sddmm && workload_->mask.shape().batch > 1;
  }

  [[nodiscard]] DeviceBuffer random_buffer(const ConstTensor& tensor) const {
    DeviceBuffer buffer(device_, bytes_of(tensor));
    const DeviceScope scope(device_);
    Kernel(device_, variant_, "fill_normal")
        .launch(elementwise_grid(device_, tensor.elements()), nullptr, buffer.data(), tensor.elements(),
                inputs_.size());
    return buffer;
  }

  /// A pass of backward needs what the passes before it leave.
  void run_earlier_passes() {
    const auto allocate = [&]<class Element>(Element*& data, size_t bytes) {
      data = inputs_.emplace_back(device_, bytes).template data<Element>();
    };
    AttentionGradients& gradients = operands_.gradients;
    for (Tensor* output : {&operands_.out, &gradients.q, &gradients.k, &gradients.v}) {
      allocate(output->data, bytes_of(*output));
    }
    allocate(operands_.log_sum_exp, operands_.held.elements() / operands_.held.shape[3] * sizeof(float));
    allocate(operands_.notes, count_notes(operands_.held) * sizeof(Notes));
    Problem problem = workload_->goal.problem;
    problem.heads *= problem.streamed_heads;
    for (const Operation operation : {Operation::attention, Operation::backward_queries}) {
      if (operation == workload_->goal.operation) break;
      const Workload earlier(operation, workload_->user_mask, 1, problem, workload_->goal.target);
      launch(contender_of(device_, earlier, compile_program(earlier.mask, earlier.goal, {}).program));
    }
  }

  void run(const Contender& contender) {
    result_.data = out_.data();
    const Operation operation = workload_->goal.operation;
    if (operation == Operation::backward_keys) {
      const int64_t head_dim = operands_.keys.shape[3];
      operands_.gradients.k = slice(result_, 0, head_dim);
      operands_.gradients.v = slice(result_, head_dim, operands_.values.shape[3]);
    } else {
      (operation == Operation::backward_queries ? operands_.gradients.q : operands_.out) = result_;
    }
    launch(contender);
  }

  void launch(const Contender& contender) {
    if (const size_t bytes = contender.workspace_bytes(operands_); bytes > workspace_.bytes()) {
      workspace_ = DeviceBuffer(device_, bytes);
    }
    contender.run(operands_, {workspace_.data(), workspace_.bytes()});
  }

  [[nodiscard]] std::vector<float> download_row(int64_t item, int64_t head, int64_t token) const {
    const Tensor& out = result_;
    const int64_t size = element_bytes(out.dtype);
    std::vector<std::byte> elements(out.shape[3] * size);
    out_.download_spaced(elements, out.offset(item, head, token) * size, size, out.strides[3] * size);
    std::vector<float> row(out.shape[3]);
    read_row(ConstTensor::contiguous(elements.data(), out.dtype, out.shape), 0, 0, 0, row);
    return row;
  }

  [[nodiscard]] float difference_from(const DeviceBuffer& other) const {
    std::array<float, 1> largest{};
    const DeviceBuffer result = DeviceBuffer::holding(device_, largest);
    const DeviceScope scope(device_);
    const int64_t count = result_.elements();
    largest_difference_.launch(elementwise_grid(device_, count), nullptr, out_.data(), other.data(), count,
                               result.data());
    result.download(std::as_writable_bytes(std::span(largest)));
    return largest[0];
  }

  const Device& device_;
  std::shared_ptr<const Workload> workload_;
  KernelVariant variant_;
  Kernel largest_difference_;
  Operands operands_;
  Tensor result_;
  std::vector<DeviceBuffer> inputs_;
  DeviceBuffer out_;
  DeviceBuffer accepted_;
  bool any_accepted_ = false;
  std::vector<ReferenceRow> reference_;
  DeviceBuffer workspace_;
  ColdTimer timer_;
};

class BenchTrial : public CardTrial {
 public:
  BenchTrial(const Device& device, Monitor monitor, std::shared_ptr<Bench> bench, Contender contender)
      : CardTrial(device, monitor), bench_(std::move(bench)), contender_(std::move(contender)) {}

  void check() override { bench_->check(contender_); }
  std::vector<double> time(int runs) override { return bench_->time(contender_, runs); }

 private:
  void enqueue() override { bench_->enqueue(contender_); }

  std::shared_ptr<Bench> bench_;
  Contender contender_;
};

}  // namespace

std::function<std::unique_ptr<Trial>(Contender)> set_up_bench(const Device& device,
                                                              std::shared_ptr<const Workload> workload) {
  return [&device, monitor = Monitor(device),
          bench = std::make_shared<Bench>(device, std::move(workload))](Contender contender) {
    return std::make_unique<BenchTrial>(device, monitor, bench, std::move(contender));
  };
}

Card find_card() {
  const Device& device = open_device();
  const auto set_up = [&device](const std::shared_ptr<const Workload>& workload) -> TrialMaker {
    return [&device, workload, make_trial = set_up_bench(device, workload)](const Program& program) {
      return make_trial(contender_of(device, *workload, program));
    };
  };
  return {device.target, set_up, compiler_name(), kernel_source_digest().hex()};
}

}  // namespace ziggs
