#include "mask/pattern.hpp"

#include <algorithm>
#include <iomanip>
#include <locale>

#include "io/file.hpp"
#include "io/source.hpp"
#include "mask/algebra.hpp"
#include "mask/cells.hpp"
#include "mask/fields.hpp"
#include "mask/generate.hpp"
#include "mask/settings.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

namespace fs = std::filesystem;

/// Up to this size, a mask that is read as single tokens may well be a layout of blocks.
constexpr int64_t small_mask_cells = 1024;

bool is_json(const fs::path& path) { return lowercase(path.extension().string()) == ".json"; }

bool is_mask_file(const fs::path& path) {
  return std::ranges::contains(mask_extensions, lowercase(path.extension().string()));
}

/// The file of the same name that has the extension, in lower or upper case.
std::optional<fs::path> sibling(fs::path path, std::string_view extension) {
  std::string upper(extension);
  for (char& letter : upper) letter = std::toupper(letter, std::locale::classic());
  for (const std::string_view spelling : {extension, std::string_view(upper)}) {
    std::error_code ignored;
    // A broken link counts, so that missing defaults are reported.
    if (fs::exists(fs::symlink_status(path.replace_extension(spelling), ignored))) return path;
  }
  return std::nullopt;
}

std::optional<Fields> try_fields(const fs::path& path) {
  try {
    return Fields::read(path);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::optional<fs::path> defaults_file(const fs::path& mask_path) {
  auto path = is_mask_file(mask_path) ? sibling(mask_path, ".json") : std::nullopt;
  if (!path) return std::nullopt;
  const auto fields = try_fields(*path);
  return fields && fields->has("pattern") ? std::nullopt : path;
}

std::string default_keys() { return concat(setting_keys, ", ", array_keys); }

/// How a file's cells cover tokens.
struct Scale {
  int64_t cell_tokens = 1;
  MaskShape tokens;
};

Scale scale_of(const MaskShape& cells, const PatternOptions& options) {
  Scale scale{options.block.value_or(1), cells};
  scale.tokens.queries = options.queries.value_or(cells.queries * scale.cell_tokens);
  scale.tokens.keys = options.keys.value_or(cells.keys * scale.cell_tokens);
  const auto [batch, heads, queries, keys] = scale.tokens;
  if (!options.block) {
    const int64_t down = queries / cells.queries;
    const int64_t across = keys / cells.keys;
    scale.cell_tokens = std::max<int64_t>(1, cells.keys > 1      ? across
                                             : cells.queries > 1 ? down
                                                                 : std::max(down, across));
  }
  const auto fits = [&](int64_t count, int64_t tokens) {
    if (count == 1) return true;
    return options.block ? ceil_div(tokens, scale.cell_tokens) == count : count * scale.cell_tokens == tokens;
  };
  if (!fits(cells.queries, queries) || !fits(cells.keys, keys)) {
    const std::string found =
        concat("the mask has ", cells.queries, " x ", cells.keys, " cells, but ", queries, " x ", keys, " tokens ");
    if (!options.block)
      refuse(found, "are no whole multiple of that. Correct --tokens, or give the cell size in --block.");
    refuse(found, "in blocks of ", scale.cell_tokens, " need ", ceil_div(queries, scale.cell_tokens), " x ",
           ceil_div(keys, scale.cell_tokens), ". Correct --tokens or --block.");
  }
  check_mask_shape(scale.tokens);
  return scale;
}

/// Whether the mask looks causal block by block but is not token by token: it leaves out every block that lies wholly
/// after its queries, keeps some that lie wholly before them, and shows some query a later key.
bool is_block_triangular(const Mask& mask, int64_t block, int64_t offset) {
  const MaskShape& shape = mask.shape();
  bool omits_future = false;
  bool keeps_past = false;
  bool shows_future = false;
  for (int64_t plane = 0; plane < shape.planes(); ++plane) {
    for (int64_t query = 0; query < shape.queries; query += block) {
      const int64_t position = offset + query;
      const int64_t end = offset + std::min(query + block, shape.queries);
      const int64_t future = round_up(std::max<int64_t>(end, 0), block);
      omits_future |= future < shape.keys;
      const std::vector<Interval> keys = mask.row(plane, query);
      if (keys.empty()) continue;
      if (keys.back().end > future) return false;
      keeps_past |= keys.front().begin + block <= position;
      shows_future |= keys.back().end > position + 1;
    }
  }
  return omits_future && keeps_past && shows_future;
}

void require_causal_choice(const Mask& mask, int64_t block, const PatternOptions& options) {
  const int64_t first = options.query_offset.value_or(0);
  const int64_t second = options.query_offset.value_or(mask.shape().keys - mask.shape().queries);
  if (is_block_triangular(mask, block, first) || (second != first && is_block_triangular(mask, block, second))) {
    refuse("the block mask is lower-triangular, so its diagonal blocks would show queries their future. ",
           "Pass --causal to drop those keys, or --no-causal to keep whole blocks.");
  }
}

Pattern describe(Mask mask, int64_t cell_tokens, std::string_view source, bool causal, const PatternOptions& options) {
  const MaskShape shape = mask.shape();
  const auto pairs = static_cast<double>(shape.planes() * shape.queries * shape.keys);
  std::string reading = concat(shape.queries, " x ", shape.keys, " tokens, ");
  if (shape.batch > 1) reading += concat(shape.batch, " batch items, ");
  if (shape.heads > 1) reading += concat(shape.heads, " heads, ");
  reading +=
      cell_tokens == 1 ? "cells of 1 token, " : concat("cells of ", cell_tokens, " x ", cell_tokens, " tokens, ");
  reading += concat(source, causal ? ", causal" : "", ", density ", std::setprecision(3),
                    100 * static_cast<double>(mask.live_pairs()) / pairs, "%");
  return {std::move(mask), cell_tokens, problem_of(options, shape), reading};
}

}  // namespace

Pattern make_pattern(const std::function<Cells(const PatternOptions&, const ShapeCheck&)>& read,
                     PatternOptions options) {
  options = checked(options);
  Scale scale;
  const Cells cells = read(options, [&](const MaskShape& shape) {
    scale = scale_of(shape, options);
    problem_of(options, shape);
  });
  const auto [batch, heads, queries, keys] = scale.tokens;
  Mask mask = expand_cells(cells.live, scale.cell_tokens, queries, keys);
  if (!options.causal && scale.cell_tokens > 1) require_causal_choice(mask, scale.cell_tokens, options);
  const bool causal = options.causal.value_or(false);
  if (causal) mask = without_future(mask, query_offset_of(options, queries, keys));
  Pattern pattern = describe(std::move(mask), scale.cell_tokens, cells.source, causal, options);
  if (!options.block && !options.queries && std::max(queries, keys) <= small_mask_cells) {
    pattern.reading += " (if a cell stands for a block of tokens, pass --block)";
  }
  return pattern;
}

Pattern generate_pattern(const Fields& fields, PatternOptions options) {
  if (!fields.has("pattern")) {
    const auto unknown = fields.unknown_key(default_keys());
    refuse("it has no \"pattern\" key to name a generator",
           unknown ? concat(", and the key ", in_quotes(*unknown), " is unknown")
                   : ". If it holds a mask's defaults, give the mask file instead.");
  }
  options = checked(with_defaults(options, fields));
  Generated made = generate(fields, options);
  return describe(std::move(made.mask), made.cell_tokens, made.source, made.causal, options);
}

bool is_pattern_file(const fs::path& path) {
  if (!is_json(path)) return is_mask_file(path);
  const auto fields = try_fields(path);
  if (fields && fields->has("pattern")) return true;
  if (std::ranges::any_of(mask_extensions, [&](auto extension) { return sibling(path, extension).has_value(); })) {
    return false;
  }
  // A broken file, or one whose "pattern" key is misspelt, is reported and not passed over.
  return !fields || (fields->has("tokens") && fields->unknown_key(default_keys()));
}

std::vector<fs::path> pattern_files(const fs::path& path) {
  std::vector<fs::path> files{path};
  if (const auto defaults = defaults_file(path)) files.push_back(*defaults);
  return files;
}

Pattern load_pattern(const fs::path& path, const PatternOptions& options) {
  PatternOptions settings = options;
  if (const auto defaults = defaults_file(path)) {
    settings = about_file(*defaults, [&] {
      const Fields fields = Fields::read(*defaults);
      fields.allow_only(default_keys());
      return with_defaults(options, fields);
    });
  }
  return about_file(path, [&] {
    if (is_json(path)) return generate_pattern(Fields::read(path), options);
    if (!is_mask_file(path)) refuse("its name does not end in .npy, .npz, .mtx, .safetensors or .json.");
    return make_pattern(
        [&](const PatternOptions& how, const ShapeCheck& check) { return read_cells(path, how, check); }, settings);
  });
}

}  // namespace ziggs
