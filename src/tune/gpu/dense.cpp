#include "tune/gpu/dense.hpp"

#include <bit>

#include "weights/layout.hpp"

namespace ziggs {
namespace {

// The build needs no cublasLt.h, so its constants and types are spelled out.
constexpr int real_32f = 0;
constexpr int real_32i = 10;
constexpr int real_16bf = 14;
constexpr std::array real_weights{real_16bf, 2, real_32f, 3, 28};  // In the order of WeightType.
constexpr int compute_32f = 68;
constexpr int compute_32i = 72;
constexpr int transpose_a = 3;
constexpr int fast_accumulation = 25;
constexpr int max_workspace = 1;

constexpr size_t workspace_bytes = size_t{64} << 20;
constexpr int most_suggestions = 8;

struct Suggestion {
  std::array<uint64_t, 8> algorithm;
  size_t workspace_bytes;
  int status;
  std::array<int, 5> rest;
};

/// Each function returns 0 for success. Its arguments here have the very types that the library declares, with `void*`
/// for its handles and `int` for its enums.
template <class... Arguments>
int call(const char* name, Arguments... arguments) {
  static const SharedLibrary library = [] {
    const std::string file = concat("libcublasLt.so.", CUDA_VERSION / 1000);
    return SharedLibrary({concat(ZIGGS_CUDA_LIBRARY_DIR, "/", file), file},
                         "Timing dense layers needs cuBLASLt, which is part of the CUDA Toolkit.");
  }();
  return library.find<int(Arguments...)>(name)(arguments...);
}

template <class... Arguments>
void require(const char* name, Arguments... arguments) {
  if (const int status = call(name, arguments...)) fail(name, " failed with the status ", status, ".");
}

template <class... Arguments>
std::shared_ptr<void> create(const std::string& kind, Arguments... arguments) {
  void* handle = nullptr;
  require((kind + "Create").c_str(), &handle, arguments...);
  return {handle, [kind](void* made) { call((kind + "Destroy").c_str(), made); }};
}

/// cuBLASLt is column-major, so it sees the transpose of a row-major matrix.
std::shared_ptr<void> describe(int type, int64_t rows, int64_t columns) {
  return create("cublasLtMatrixLayout", type, columns, rows, columns);
}

WeightLayout as_plain(WeightLayout layout) {
  layout.group = window_columns;
  return layout;
}

}  // namespace

DenseLayer::DenseLayer(const Device& device, const WeightLayout& layout, DataType x, int64_t tokens)
    : device_(device),
      layout_(layout),
      x_(ConstTensor::contiguous(nullptr, x, {1, 1, tokens, layout.columns})),
      quantiser_(device, device.target, as_plain(layout), x),
      workspace_(device, workspace_bytes) {
  const DeviceScope scope(device);
  const int type = real_weights.at(static_cast<size_t>(layout.type));
  library_ = create("cublasLt");
  weights_layout_ = describe(type, layout.rows, layout.columns);
  x_layout_ = describe(type, tokens, layout.columns);
  if (is_quantised(layout.type)) {
    WorkspaceCarver sizer(nullptr);
    const int64_t stride = 2 * quantiser_.carve(tokens, true, sizer).plain.strides[2];
    quantised_memory_ = DeviceBuffer(device, sizer.bytes());
    WorkspaceCarver carver(quantised_memory_.data());
    quantised_ = quantiser_.carve(tokens, true, carver);
    x_layout_ = create("cublasLtMatrixLayout", type, layout.columns, tokens, stride);
  }
  if (layout.type == WeightType::int8) add_ways(real_32i, true, false);
  if (layout.type == WeightType::fp8) add_ways(real_16bf, false, true);
  add_ways(is_quantised(layout.type) ? real_16bf : type, false, false);
  if (ways_.empty()) {
    fail("cuBLASLt has no kernel for ", layout.rows, " x ", layout.columns, " ", name_of(layout.type), " weights.");
  }
}

void DenseLayer::add_ways(int out_type, bool integer_factors, bool fast_sums) {
  const Handle operation = create("cublasLtMatmulDesc", layout_.type == WeightType::int8 ? compute_32i : compute_32f,
                                  integer_factors ? real_32i : real_32f);
  const auto set = [&](int attribute, auto value) {
    require("cublasLtMatmulDescSetAttribute", operation.get(), attribute, &value, sizeof(value));
  };
  set(transpose_a, int32_t{1});
  if (fast_sums) set(fast_accumulation, int8_t{1});
  const Handle out = describe(out_type, x_.shape[2], layout_.rows);
  const Handle preference = create("cublasLtMatmulPreference");
  require("cublasLtMatmulPreferenceSetAttribute", preference.get(), max_workspace, &workspace_bytes, sizeof(size_t));
  std::array<Suggestion, most_suggestions> suggestions{};
  int count = 0;
  // This fails for a mix of types that the library lacks.
  if (call("cublasLtMatmulAlgoGetHeuristic", library_.get(), operation.get(), weights_layout_.get(), x_layout_.get(),
           out.get(), out.get(), preference.get(), most_suggestions, suggestions.data(), &count) != 0) {
    return;
  }
  for (int index = 0; index < count; ++index) {
    if (suggestions[index].status != 0) continue;
    ways_.push_back({concat("cuBLASLt ", index, integer_factors ? ", int32 out" : "", fast_sums ? ", fast sums" : ""),
                     operation, out, integer_factors, suggestions[index].algorithm});
  }
}

void DenseLayer::run(size_t way, const void* weights, const void* x, void* out, Stream stream) const {
  const DeviceScope scope(device_);
  if (is_quantised(layout_.type)) {
    quantiser_.run({x, x_.dtype, x_.shape, x_.strides}, quantised_, {}, stream);
    x = quantised_.plain.data;
  }
  const Way& chosen = ways_.at(way);
  const int32_t one = chosen.integer_factors ? 1 : std::bit_cast<int32_t>(1.0F);
  const int32_t zero = 0;
  require("cublasLtMatmul", library_.get(), chosen.operation.get(), &one, weights, weights_layout_.get(), x,
          x_layout_.get(), &zero, out, chosen.out.get(), out, chosen.out.get(), chosen.algorithm.data(),
          workspace_.data(), workspace_.bytes(), stream);
}

}  // namespace ziggs
