// Schedules from masks in memory and in files. Options come as the JSON of a mask's defaults.
#include <algorithm>
#include <numeric>

#include "io/sparse.hpp"
#include "mask/algebra.hpp"
#include "mask/cells.hpp"
#include "mask/settings.hpp"
#include "mask/tiled.hpp"
#include "python/handle.hpp"
#include "ziggs/reorder.hpp"

namespace ziggs {
namespace {

PatternOptions options_of(const std::string& json) { return with_defaults({}, Fields::parse(json)); }

ffi::Tensor handle_of(const Pattern& pattern) { return make_handle({pattern.mask, pattern.cell_tokens}); }

ElementType element_type(DLDataType dtype) {
  using enum ElementKind;
  constexpr auto kinds = std::to_array<std::pair<int, ElementKind>>({{kDLBool, boolean},
                                                                     {kDLInt, signed_integer},
                                                                     {kDLUInt, unsigned_integer},
                                                                     {kDLFloat, floating},
                                                                     {kDLBfloat, bfloat16},
                                                                     {kDLFloat8_e4m3fn, float8_e4m3},
                                                                     {kDLFloat8_e5m2, float8_e5m2}});
  for (const auto& [code, kind] : kinds) {
    if (code == dtype.code) return {kind, dtype.bits / 8U, false, dtype_name(dtype)};
  }
  refuse("mask is ", dtype_name(dtype), ", but it must hold booleans or numbers.");
}

ffi::Tensor from_dense(ffi::TensorView mask, const std::string& options) {
  ArrayInfo info{.type = element_type(mask.dtype()), .shape = {mask.shape().begin(), mask.shape().end()}};
  ArrayReader reader(std::move(info), open_memory(host_elements<char>("mask", mask, mask.dtype())));
  return handle_of(make_pattern(
      [&](const PatternOptions& how, const ShapeCheck& check) { return read_cells(std::move(reader), how, check); },
      options_of(options)));
}

/// `rows` count through all axes but the last.
ffi::Tensor from_sparse(const std::vector<int64_t>& shape, ffi::TensorView rows, ffi::TensorView columns,
                        ffi::TensorView values, const std::string& options) {
  const Call call("values", values);
  const auto numbers = host_elements<double>("values", values);
  const auto* row = call.array<int64_t>("rows", rows, {std::ssize(numbers)});
  const auto* column = call.array<int64_t>("columns", columns, {std::ssize(numbers)});
  SparseArray array(shape);
  for (const double value : numbers) array.add(*row++, *column++, value);
  array.sum_duplicates();
  return handle_of(
      make_pattern([&](const PatternOptions& how, const ShapeCheck& check) { return read_cells(array, how, check); },
                   options_of(options)));
}

/// `more` gives the next few partial tiles, as [tiles, height, width] booleans. Where they are all whole, the
/// tiles give the default cell.
ffi::Tensor from_tiles(ffi::TensorView kinds, int64_t height, int64_t width, const ffi::Function& more,
                       const std::string& json) {
  const PatternOptions options = checked(options_of(json));
  ffi::Tensor chunk;
  std::span<const uint8_t> rest;
  bool whole = true;
  const auto next_partial = [&] {
    if (rest.empty()) {
      chunk = more().cast<ffi::Tensor>();
      rest = host_elements<const uint8_t>("mask_mod's result", chunk, bool_dtype);
      whole = whole && !std::ranges::contains(rest, 0);
    }
    if (std::ssize(rest) < height * width) refuse("mask_mod gave too few values.");
    return std::exchange(rest, rest.subspan(height * width)).first(height * width);
  };
  const MaskShape shape{kinds.size(0), kinds.size(1), options.queries.value(), options.keys.value()};
  Mask mask = join_tiles({shape, height, width, host_elements<TileKind>("kinds", kinds), next_partial});
  if (options.causal.value_or(false)) mask = without_future(mask, query_offset_of(options, shape.queries, shape.keys));
  return make_handle({mask, options.block.value_or(whole ? std::gcd(height, width) : 1)});
}

ffi::Tensor from_description(const std::string& description, const std::string& options) {
  return handle_of(generate_pattern(Fields::parse(description), options_of(options)));
}

ffi::Tensor from_file(const ffi::Bytes& path, const std::string& options) {
  return handle_of(load_pattern(std::string(path), options_of(options)));
}

/// A result that equals the left mask keeps its programs.
ffi::Tensor combine(ffi::TensorView left_handle, ffi::TensorView right_handle, bool either) {
  const auto left = schedule_of(left_handle);
  const auto right = schedule_of(right_handle);
  const Mask mask = (either ? unite : intersect)(left->mask, right->mask);
  if (mask == left->mask) return make_handle(*left);
  return make_handle({mask, std::gcd(left->cell_tokens, right->cell_tokens)});
}

ffi::Tensor window(ffi::TensorView handle, int64_t first_query, int64_t queries, int64_t first_key, int64_t keys) {
  const auto schedule = schedule_of(handle);
  return make_handle({window_of(schedule->mask, {first_query, first_query + queries}, {first_key, first_key + keys}),
                      std::gcd(schedule->cell_tokens, std::gcd(first_query, first_key))});
}

/// Each part is a handle, its item, and its first query and key.
ffi::Tensor placed(int64_t batch, int64_t queries, int64_t keys,
                   const std::vector<std::tuple<ffi::Tensor, int64_t, int64_t, int64_t>>& parts) {
  MaskShape shape{batch, 1, queries, keys};
  std::vector<Placement> placements;
  for (const auto& [handle, item, query, key] : parts) {
    placements.push_back({schedule_of(handle)->mask, item, query, key});
    shape.heads = std::max(shape.heads, placements.back().mask.shape().heads);
  }
  return make_handle({place_masks(shape, placements)});
}

ffi::Tensor with_heads(ffi::TensorView handle, const std::vector<int64_t>& heads) {
  const auto schedule = schedule_of(handle);
  return make_handle({select_heads(schedule->mask, heads), schedule->cell_tokens});
}

/// A handle, and the order in 64 bits. A mask that stays keeps its block and its programs.
ffi::Array<ffi::Any> reordered(ffi::TensorView handle, const std::string& gpu, const std::string& sizes) {
  const auto schedule = schedule_of(handle);
  const SharedOrder found = reorder(schedule->mask, parse_problem(sizes, schedule->mask.shape()), gpu);
  return {make_handle(found.pays ? found.schedule : *schedule), bytes_of(std::span(found.order))};
}

}  // namespace

ZIGGS_EXPORT(from_dense, from_dense)
ZIGGS_EXPORT(from_sparse, from_sparse)
ZIGGS_EXPORT(from_tiles, from_tiles)
ZIGGS_EXPORT(from_description, from_description)
ZIGGS_EXPORT(from_file, from_file)
ZIGGS_EXPORT(combine, combine)
ZIGGS_EXPORT(window, window)
ZIGGS_EXPORT(place_masks, placed)
ZIGGS_EXPORT(select_heads, with_heads)
ZIGGS_EXPORT(reorder, reordered)

}  // namespace ziggs
