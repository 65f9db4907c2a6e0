#include "tools/weights_tuning.hpp"

#include <algorithm>

#include "report/text.hpp"
#include "tools/common/log.hpp"
#include "tune/layers.hpp"
#include "weights/layout.hpp"
#include "weights/slabs.hpp"

namespace ziggs {
namespace {

using Text = const std::string&;

constexpr int64_t max_tuned_tokens = int64_t{1} << 20;

struct TuningArguments {
  std::vector<std::filesystem::path> inputs;
  std::vector<int64_t> tokens{16, 64, 512, 8192};
  std::optional<int> group;
  std::optional<WeightType> type;
};

std::vector<int64_t> parse_tokens(std::string_view list) {
  std::vector<int64_t> tokens;
  for (size_t begin = 0, end = 0; end != std::string_view::npos; begin = end + 1) {
    end = list.find(',', begin);
    tokens.push_back(parse_integer<int64_t>(list.substr(begin, end - begin), 1, max_tuned_tokens));
  }
  return tokens;
}

std::vector<WeightLayout> layouts_in(const std::filesystem::path& input, const TuningArguments& arguments) {
  const std::string text = input.string();
  if (text.contains('x') && text.find_first_not_of("0123456789x") == std::string::npos) {
    const auto [rows, columns] = parse_shape(text, "OUTPUTSxINPUTS");
    return {{rows, columns, arguments.group.value_or(WeightLayout().group), arguments.type.value_or(WeightType::bf16)}};
  }
  if (arguments.group || arguments.type)
    refuse(text, " has its own pattern and type. Leave out --pattern and --dtype.");
  const WeightsFile file(input);
  std::vector<WeightLayout> layouts;
  for (const StoredTensor& tensor : file.tensors()) {
    const std::optional<WeightType> type = weight_type_of(tensor.dtype);
    if (tensor.group != 0 && type) layouts.push_back({tensor.shape[0], tensor.shape[1], tensor.group, *type});
  }
  if (layouts.empty()) refuse(text, " holds no packed weights.");
  return layouts;
}

void print_result(const std::string& name, const TunedLayer& layer, const TuningOutput& output) {
  const TunedTiles& tiles = layer.tiles;
  JsonFields fields{{"tokens", tiles.tokens},
                    {"tiles", name_of(tiles.choice)},
                    {"microseconds", layer.microseconds},
                    {"dense", layer.dense_name}};
  if (layer.dense_us) {
    fields.emplace_back("dense_us", *layer.dense_us);
    fields.emplace_back("dense_is_faster", *layer.dense_us <= layer.microseconds);
  }
  output.print(name, concat(counted(tiles.tokens, "token"), ": ", summarise(layer)), fields, layer.failures);
}

ExitStatus tune_layers(const TuningArguments& arguments, TuningOutput& output) {
  // Whatever is wrong with the input should show before the first minute is spent.
  std::vector<WeightLayout> layouts;
  for (const std::filesystem::path& input : arguments.inputs) {
    for (const WeightLayout& layout : layouts_in(input, arguments)) {
      slab_layout(layout);
      if (!std::ranges::contains(layouts, layout)) layouts.push_back(layout);
    }
  }
  output.start("tuning packed weights");

  for (const WeightLayout& layout : layouts) {
    const std::string name =
        concat(layout.rows, "x", layout.columns, " ", pattern_name(layout.group), " ", name_of(layout.type));
    const auto progress = [&](Text detail) { show_progress(concat(name, ": ", detail)); };
    tune_layer(layout, arguments.tokens, progress, [&](const TunedLayer& layer) {
      store_tuned_tiles(output.file(), layer.tiles);
      print_result(name, layer, output);
    });
  }
  return output.finish();
}

}  // namespace

void define_weights_tuning(Command& command, TuningOutput& output) {
  // The action keeps it for the options to write to.
  const auto kept = std::make_shared<TuningArguments>();
  TuningArguments& arguments = *kept;
  command.positional("LAYERS", ".zweights files, or shapes as OUTPUTSxINPUTS", arguments.inputs);
  command.option("--tokens", "N[,N]", "The numbers of tokens (default: 16,64,512,8192)",
                 [&](Text text) { arguments.tokens = parse_tokens(text); });
  command.option("--pattern", "Z:L", "The pattern of a shape (default: 6:8)",
                 [&](Text text) { arguments.group = parse_group(text); });
  command.option("--dtype", "bf16|fp16|int8|fp8", "The type of a shape (default: bf16)",
                 [&](Text text) { arguments.type = parse_weight_type(text); });
  output.add_options(command, "weights.ztiles");
  command.epilogue(
      "Examples:\n"
      "  ziggs-tune --weights model.zweights --tokens 1,32,2048 -o model.ztiles\n"
      "  ziggs-tune --weights 4608x3584 3584x18944 --dtype int8");
  command.action([kept, &output] { return tune_layers(*kept, output); });
}

}  // namespace ziggs
