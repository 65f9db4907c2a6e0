// Python holds packed weights as a list of tensors: the layout, and then each array as bytes, which converting a
// module's dtype leaves alone.
#include "ziggs/weights.hpp"

#include <tvm/ffi/container/array.h>

#include <map>
#include <mutex>

#include "python/binding.hpp"
#include "weights/filter.hpp"
#include "weights/layout.hpp"
#include "weights/tuned.hpp"
#include "ziggs/packed_linear.hpp"

namespace ziggs {
namespace {

using Parts = ffi::Array<ffi::Tensor>;
using Names = ffi::Array<ffi::String>;

/// The tensor keeps its allocator for as long as it lives.
template <class Element>
struct VectorOwner {
  std::vector<Element> elements;

  void AllocData(DLTensor* tensor) { tensor->data = elements.data(); }  // NOLINT(readability-identifier-naming)
  static void FreeData(DLTensor* /*tensor*/) {}                         // NOLINT(readability-identifier-naming)
};

template <class Shown = uint8_t, class Element>
ffi::Tensor to_tensor(std::vector<Element> elements) {
  const ffi::Shape shape{static_cast<int64_t>(elements.size() * sizeof(Element) / sizeof(Shown))};
  return ffi::Tensor::FromNDAlloc(VectorOwner<Element>{std::move(elements)}, shape, dtype_of<Shown>,
                                  DLDevice{kDLCPU, 0});
}

WeightType type_numbered(int64_t number) {
  if (number < 0 || number > static_cast<int64_t>(WeightType::fp8))
    refuse("no weight type has the number ", number, ".");
  return static_cast<WeightType>(number);
}

Parts parts_of(PackedWeights weights) {
  const auto [rows, columns, group, type] = weights.layout;
  return {to_tensor<int64_t>(std::vector<int64_t>{rows, columns, group, static_cast<int64_t>(type)}),
          to_tensor(std::move(weights.values)), to_tensor(std::move(weights.positions)),
          to_tensor(std::move(weights.scales)), to_tensor(std::move(weights.negative_zeros))};
}

WeightLayout layout_of(std::span<const int64_t> numbers) {
  if (numbers.size() != 4) refuse("the layout has ", numbers.size(), " numbers, but it must have 4.");
  return {numbers[0], numbers[1], static_cast<int>(numbers[2]), type_numbered(numbers[3])};
}

PackedView view_of(const Parts& parts) {
  const DLDataType bytes = dtype_of<uint8_t>;
  return {layout_of(host_elements<const int64_t>("the layout", parts[0])),
          host_elements<const std::byte>("the values", parts[1], bytes),
          host_elements<const uint8_t>("the positions", parts[2]),
          host_elements<const float>("the scales", parts[3], bytes),
          host_elements<const uint8_t>("the negative zeros", parts[4])};
}

/// Returns the parts, and then the loss's fields.
ffi::Array<ffi::Any> pack(ffi::TensorView weight, int64_t given_type, const std::string& pattern, bool prune,
                          int64_t type) {
  const DenseWeights dense{host_elements<const std::byte>("the weight", weight, weight.dtype()), weight.size(0),
                           weight.size(1), type_numbered(given_type)};
  PackResult result = pack_weights(dense, {parse_group(pattern), prune, type_numbered(type)});
  const PackLoss& loss = result.loss;
  return {parts_of(std::move(result.weights)), loss.pruned, loss.pruning_error, loss.rounding_error};
}

ffi::Tensor unpack(const Parts& parts) { return to_tensor(unpack_weights(view_of(parts))); }

ffi::Tensor arrange(const Parts& parts) { return to_tensor(arrange_weights(view_of(parts))); }

PackedLinearArguments arguments_of(const Call& call, View x, MaybeView bias, View out) {
  return {call.tensor("x", x, 2), bias ? call.tensor("bias", *bias, 1) : Tensor(), call.tensor("out", out, 2)};
}

void linear_on_cpu(const Parts& parts, View x, MaybeView bias, View out) {
  packed_linear_on_cpu(view_of(parts), arguments_of(Call("the layout", parts[0]), x, bias, out));
}

/// These plans hold no memory of their own, so they are all kept.
[[gnu::no_dangling]] const PackedLinearPlan& plan_for(const PackedLinearProblem& problem, int device,
                                                      const std::string& tuning) {
  using Key = std::tuple<int64_t, int64_t, int, WeightType, DataType, int, std::string>;
  static std::mutex mutex;
  static auto& plans = *new std::map<Key, PackedLinearPlan>;
  const auto [rows, columns, group, type] = problem.layout;
  const std::lock_guard lock(mutex);
  const Key key{rows, columns, group, type, problem.x, device, tuning};
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  return plans.try_emplace(key, problem, PackedLinearOptions{device, tuning}).first->second;
}

void linear_on_gpu(View weights, const std::vector<int64_t>& layout, const std::string& tuning, View x, MaybeView bias,
                   View out) {
  const Call call("the weight", weights);
  const PackedLinearArguments arguments = arguments_of(call, x, bias, out);
  const auto* bytes = call.array<const uint8_t>("the weight", weights, {weights.numel()});
  const PackedLinearPlan& plan =
      plan_for({layout_of(layout), arguments.x.dtype, arguments.x.dtype}, call.device(), tuning);
  const Scratch scratch = call.allocate(plan.workspace_bytes(arguments));
  plan.run(std::as_bytes(std::span(bytes, weights.numel())), arguments, scratch.workspace, call.stream());
}

void check_tuning(const std::string& path) { read_tuned_tiles(path); }

/// Calls `packed` with a name and parts, or `plain` with a name, a dtype, a shape and bytes, for each tensor.
void read_tensors(const ffi::Bytes& path, const ffi::Function& packed, const ffi::Function& plain) {
  const WeightsFile file{std::string(path)};
  for (const StoredTensor& tensor : file.tensors()) {
    const ffi::Bytes name(tensor.name);
    if (tensor.group != 0) {
      packed(name, parts_of(file.load_packed(tensor.name)));
    } else {
      plain(name, tensor.dtype, ffi::Shape(tensor.shape), to_tensor(file.load_plain(tensor.name)));
    }
  }
}

Names filter(const Names& names, const Names& include, const Names& exclude) {
  const auto strings = [](const Names& list) { return std::vector<std::string>(list.begin(), list.end()); };
  Names chosen;
  for (const std::string& name : filter_matrices(strings(names), {strings(include), strings(exclude)})) {
    chosen.push_back(name);
  }
  return chosen;
}

}  // namespace

ZIGGS_EXPORT(pack_weights, pack)
ZIGGS_EXPORT(unpack_weights, unpack)
ZIGGS_EXPORT(packed_linear, linear_on_cpu)
ZIGGS_EXPORT(arrange_weights, arrange)
ZIGGS_EXPORT(packed_linear_on_gpu, linear_on_gpu)
ZIGGS_EXPORT(check_tuning, check_tuning)
ZIGGS_EXPORT(read_weights, read_tensors)
ZIGGS_EXPORT(filter_matrices, filter)

}  // namespace ziggs
