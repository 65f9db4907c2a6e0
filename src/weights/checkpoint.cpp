#include "weights/checkpoint.hpp"

#include <algorithm>

#include "weights/file.hpp"
#include "weights/layout.hpp"

namespace ziggs {
namespace {

namespace fs = std::filesystem;

std::string scales_name(const std::string& name) { return name + "_scale"; }

/// What a killed run leaves behind is as large as a checkpoint.
void sweep_beside(const fs::path& output) { remove_abandoned_files(fs::absolute(output).parent_path()); }

struct GivenTensor {
  fs::path path;
  std::shared_ptr<const ArrayFile> file;
  const ArrayInfo* array;
  std::string name;

  /// Set for a matrix that can be packed.
  [[nodiscard]] std::optional<WeightType> weight_type() const {
    if (array->shape.size() != 2 || array->elements() == 0) return std::nullopt;
    return weight_type_of(safetensors_dtype(array->type));
  }

  template <class Work>
  auto about(const Work& work) const {
    return about_file(path, [&] { return about_tensor(name, work); });
  }
};

/// Refuses whatever the headers show to be wrong, so that it is not found minutes into the work.
std::vector<GivenTensor> list_tensors(const std::vector<fs::path>& inputs) {
  std::vector<GivenTensor> tensors;
  std::set<std::string> names;
  for (const fs::path& path : inputs) {
    const std::shared_ptr<const ArrayFile> file = about_file(path, [&] { return open_arrays(path); });
    if (file->arrays().empty()) refuse(path.string(), ": it holds no tensor.");
    for (const ArrayInfo& array : file->arrays()) {
      tensors.push_back({path, file, &array, array.name.empty() ? path.stem().string() : array.name});
      tensors.back().about([&] {
        if (safetensors_dtype(array.type).empty()) refuse("it holds ", array.type.name, ", which cannot be stored.");
        if (!names.insert(tensors.back().name).second) refuse("an earlier input has a tensor of that name too.");
        static_cast<void>(file->open(array));
      });
    }
  }
  return tensors;
}

std::set<std::string> choose_matrices(const std::vector<GivenTensor>& tensors, NameFilter filter) {
  std::vector<std::string> matrices;
  for (const GivenTensor& tensor : tensors) {
    if (tensor.weight_type()) matrices.push_back(tensor.name);
  }
  if (matrices.empty()) {
    const GivenTensor& tensor = tensors.at(0);
    refuse(tensor.path.string(), ": there is no matrix of bf16, fp16, fp32, int8 or fp8 (E4M3) to pack. ",
           in_quotes(tensor.name), " is ", show(tensor.array->shape), " of ", safetensors_dtype(tensor.array->type),
           ". Reshape or convert it first.");
  }
  // Files of one array each were chosen by the user already.
  const bool unnamed =
      std::ranges::all_of(tensors, [](const GivenTensor& tensor) { return tensor.array->name.empty(); });
  if (unnamed && filter.include.empty()) filter.include = {"*"};
  return about_file(tensors[0].path, [&] { return filter_matrices(matrices, filter); });
}

/// The file could not be unpacked if a tensor had the name that new scales will take.
void check_names_for_scales(const std::vector<GivenTensor>& tensors, const std::set<std::string>& chosen) {
  std::set<std::string> needed;
  for (const GivenTensor& tensor : tensors) {
    if (chosen.contains(tensor.name) && !is_quantised(*tensor.weight_type())) needed.insert(scales_name(tensor.name));
  }
  for (const GivenTensor& tensor : tensors) {
    if (needed.contains(tensor.name)) tensor.about([] { refuse("quantising needs its name for a matrix's scales."); });
  }
}

/// An array of the unpacked file.
struct UnpackedArray {
  ArrayInfo array;
  const StoredTensor* tensor;
  bool scales = false;
};

/// Wider elements come first, so that all are aligned.
std::vector<UnpackedArray> list_unpacked(const WeightsFile& file) {
  std::vector<UnpackedArray> arrays;
  for (const StoredTensor& tensor : file.tensors()) {
    arrays.push_back({array_of(tensor), &tensor});
    if (!tensor.has_scales) continue;
    arrays.push_back({{scales_name(tensor.name), safetensors_type("F32"), {tensor.shape[0], 1}}, &tensor, true});
  }
  std::ranges::stable_sort(arrays, std::greater(), [](const UnpackedArray& item) { return item.array.type.bytes; });
  return arrays;
}

std::string unpacked_header(const std::vector<UnpackedArray>& items, bool as_npy) {
  std::vector<ArrayInfo> arrays(items.size());
  std::ranges::transform(items, arrays.begin(), &UnpackedArray::array);
  if (!as_npy) return safetensors_header(arrays);
  const char* advice = " Unpack to a .safetensors file.";
  if (arrays.size() != 1) refuse("it unpacks to ", arrays.size(), " tensors, but a .npy file holds one.", advice);
  const std::string descr = npy_descr(arrays[0].type);
  if (descr.empty()) refuse("it holds ", arrays[0].type.name, ", which NumPy lacks.", advice);
  return npy_header(descr, arrays[0].shape);
}

}  // namespace

std::vector<TensorOutcome> pack_checkpoint(const std::vector<fs::path>& inputs, const fs::path& output,
                                           const PackOptions& options, NameFilter filter,
                                           const TensorProgress& progress) {
  const std::vector<GivenTensor> tensors = list_tensors(inputs);
  const std::set<std::string> chosen = choose_matrices(tensors, std::move(filter));
  if (options.type && is_quantised(*options.type)) check_names_for_scales(tensors, chosen);
  WeightsWriter writer(output);
  sweep_beside(output);
  std::vector<TensorOutcome> outcomes;
  for (const GivenTensor& tensor : tensors) {
    progress(tensor.name, outcomes.size(), tensors.size());
    const std::vector<int64_t>& shape = tensor.array->shape;
    tensor.about([&] {
      const std::vector<std::byte> elements = tensor.file->open(*tensor.array).read_all_bytes();
      if (chosen.contains(tensor.name)) {
        const PackResult result = pack_weights({elements, shape[0], shape[1], *tensor.weight_type()}, options);
        writer.add_packed(tensor.name, result.weights);
        outcomes.push_back({tensor.name, shape, result.weights.layout, result.loss});
      } else {
        writer.add_plain({tensor.name, tensor.array->type, shape}, elements);
        outcomes.push_back({tensor.name, shape});
      }
    });
  }
  writer.commit();
  return outcomes;
}

size_t unpack_checkpoint(const fs::path& input, const fs::path& output, const TensorProgress& progress) {
  const bool as_npy = has_extension(output, ".npy");
  if (!as_npy && !has_extension(output, ".safetensors")) {
    refuse("cannot write ", output.string(), ": its name must end in .safetensors or .npy.");
  }
  const WeightsFile file(input);
  const std::vector<UnpackedArray> arrays = list_unpacked(file);
  const std::string header = about_file(input, [&] { return unpacked_header(arrays, as_npy); });
  AtomicFile out(output);
  sweep_beside(output);
  out.append(header);
  for (size_t index = 0; index < arrays.size(); ++index) {
    const auto& [array, tensor, scales] = arrays[index];
    progress(array.name, index, arrays.size());
    if (tensor->group == 0) {
      out.append(as_text(file.load_plain(tensor->name)));
    } else if (const PackedWeights weights = file.load_packed(tensor->name); scales) {
      out.append(as_text(std::as_bytes(std::span(weights.scales))));
    } else {
      out.append(as_text(unpack_weights(weights)));
    }
  }
  out.commit();
  return arrays.size();
}

}  // namespace ziggs
