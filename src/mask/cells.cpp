#include "mask/cells.hpp"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "mask/algebra.hpp"
#include "mask/rows.hpp"
#include "mask/values.hpp"
#include "support/math.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr int64_t chunk_cells = 1 << 12;
constexpr size_t most_names_listed = 12;

bool has_mask_axes(size_t axes) { return axes >= 2 && axes <= 4; }

MaskShape shape_of(std::vector<int64_t> axes, const ShapeCheck& check) {
  if (!has_mask_axes(axes.size())) {
    refuse("the array has ", axes.size(), axes.size() == 1 ? " axis" : " axes",
           ", but a mask is [rows, columns], [heads, rows, columns] or [batch, heads, rows, columns].");
  }
  axes.insert(axes.begin(), 4 - axes.size(), 1);
  const MaskShape shape{axes[0], axes[1], axes[2], axes[3]};
  check_mask_shape(shape);
  check(shape);
  return shape;
}

/// Bit i is set when byte i of the eight is not zero.
uint64_t nonzero_bytes(const char* bytes) {
  constexpr uint64_t low_bits = 0x7F7F'7F7F'7F7F'7F7F;
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  const uint64_t top_bits = (((word & low_bits) + low_bits) | word) & ~low_bits;
  return top_bits * 0x0002'0408'1020'4081 >> 56;
}

/// Finds the cells of a dense array that are not zero, a strip at a time.
class DenseScanner {
 public:
  DenseScanner(ArrayReader& reader, ValueCensus& census) : reader_(reader), census_(census) {}

  /// `shape` describes the elements in their stored order.
  Mask scan(const MaskShape& shape) {
    MaskBuilder builder(shape);
    for (int64_t strip = 0; strip < shape.planes() * shape.strips(); ++strip) {
      const int64_t rows = std::min<int64_t>(piece_tokens, shape.queries - strip % shape.strips() * piece_tokens);
      pieces_.clear();
      for (int row = 0; row < rows; ++row) scan_row(row, shape.keys);
      std::vector<Run> runs;
      for (uint32_t column = 0; column < pieces_.size(); ++column) {
        if (pieces_[column] == Piece{}) continue;
        if (column > 0 && pieces_[column] == pieces_[column - 1]) {
          ++runs.back().count;
        } else {
          runs.push_back({column, 1, builder.intern(pieces_[column])});
        }
      }
      builder.add_strip(runs);
    }
    return std::move(builder).finish();
  }

 private:
  void scan_row(int row, int64_t columns) {
    for (int64_t begin = 0; begin < columns; begin += chunk_cells) {
      const int64_t count = std::min(chunk_cells, columns - begin);
      read_flags(count);
      // The strip grows with the data that arrives, not with what a header claims.
      if (row == 0) pieces_.resize(ceil_div(begin + count, piece_tokens));
      for (int64_t cell = 0; cell < count; cell += piece_tokens) {
        pieces_[(begin + cell) / piece_tokens][row] =
            static_cast<uint16_t>(nonzero_bytes(&flags_[cell]) | nonzero_bytes(&flags_[cell + 8]) << 8);
      }
    }
  }

  void read_flags(int64_t count) {
    std::fill(flags_.begin() + count, flags_.begin() + round_up(count, piece_tokens), 0);
    if (reader_.info().type.kind == ElementKind::boolean) return reader_.read_bytes(std::span(flags_).first(count));
    reader_.read(std::span(values_).first(count));
    for (int64_t cell = 0; cell < count; ++cell) {
      const bool set = values_[cell] != 0;
      flags_[cell] = static_cast<char>(set);
      if (set) census_.add(values_[cell]);
    }
  }

  ArrayReader& reader_;
  ValueCensus& census_;
  std::array<char, chunk_cells> flags_{};
  std::array<double, chunk_cells> values_{};
  std::vector<Piece> pieces_;
};

/// In Fortran order a column is stored at a time, and within it the planes are interleaved, batch items fastest.
Mask scan_fortran_order(DenseScanner& scanner, const MaskShape& shape) {
  Mask interleaved = scanner.scan({1, 1, shape.keys, shape.queries * shape.planes()}).transposed();
  if (shape.planes() == 1) return interleaved;
  MaskBuilder builder(shape);
  for (int64_t plane = 0; plane < shape.planes(); ++plane) {
    const int64_t first = plane % shape.heads * shape.batch + plane / shape.heads;
    for (int64_t row = 0; row < shape.queries; ++row)
      builder.add_rows(interleaved.row(0, first + row * shape.planes()));
  }
  return std::move(builder).finish();
}

Cells interpret(const Mask& nonzero, const ValueCensus& census, Storage storage, const PatternOptions& options) {
  const bool invert = options.invert.value_or(false);
  if (census.decide(storage, options.values) == MaskValues::additive) {
    if (invert) refuse("it is an additive mask, which keeps its zeros already, so --invert does not apply.");
    return {complement(nonzero), "additive, 0 = attend"};
  }
  const std::string set = storage == Storage::booleans ? "true" : "non-zero";
  if (invert) return {complement(nonzero), set + " = masked"};
  return {nonzero, set + " = attend"};
}

Cells read_sparse(const SparseArray& array, Storage storage, const PatternOptions& options, const ShapeCheck& check) {
  MaskBuilder builder(shape_of(array.shape, check));
  ValueCensus census;
  std::vector<Interval> keys;
  int64_t added = 0;
  for (auto entry = array.entries.begin(); entry != array.entries.end();) {
    const int64_t row = entry->row;
    for (keys.clear(); entry != array.entries.end() && entry->row == row; ++entry) {
      census.add(entry->value);
      append_keys(keys, entry->column, entry->column + 1);
    }
    builder.add_rows({}, row - added);
    builder.add_rows(keys);
    added = row + 1;
  }
  builder.add_rows({}, array.rows - added);
  return interpret(std::move(builder).finish(), census, storage, options);
}

std::string list_arrays(const std::vector<const ArrayInfo*>& arrays) {
  const auto entry = [](const ArrayInfo* array) { return concat(in_quotes(array->name), " ", show(array->shape)); };
  std::string list = join(arrays | std::views::take(most_names_listed) | std::views::transform(entry));
  if (arrays.size() > most_names_listed) list += concat(" and ", arrays.size() - most_names_listed, " more");
  return list;
}

const ArrayInfo& choose_array(const ArrayFile& file, const std::optional<std::string>& key) {
  std::vector<const ArrayInfo*> all;
  std::vector<const ArrayInfo*> fitting;
  for (const ArrayInfo& array : file.arrays()) {
    all.push_back(&array);
    if (has_mask_axes(array.shape.size()) && array.type.kind != ElementKind::text) fitting.push_back(&array);
  }
  if (all.empty()) refuse("it holds no NumPy or safetensors array.");
  if (all.size() == 1 && (!key || all[0]->name.empty())) return *all[0];
  if (key) {
    const ArrayInfo* named = file.find(*key);
    if (named == nullptr) refuse("--key names ", in_quotes(*key), ", but the arrays are ", list_arrays(all), ".");
    return *named;
  }
  if (fitting.empty()) refuse("none of its arrays has the 2 to 4 axes of a mask: ", list_arrays(all), ".");
  if (fitting.size() > 1) refuse("several arrays could be the mask: ", list_arrays(fitting), ". Name one with --key.");
  return *fitting[0];
}

}  // namespace

Cells read_cells(ArrayReader reader, const PatternOptions& options, const ShapeCheck& check) {
  const ArrayInfo& info = reader.info();
  const MaskShape shape = shape_of(info.shape, check);
  ValueCensus census;
  DenseScanner scanner(reader, census);
  const Mask nonzero = info.fortran_order ? scan_fortran_order(scanner, shape) : scanner.scan(shape);
  Storage storage = info.type.is_integer() ? Storage::integers : Storage::reals;
  if (info.type.kind == ElementKind::boolean) storage = Storage::booleans;
  Cells cells = interpret(nonzero, census, storage, options);
  if (!info.name.empty()) cells.source = concat("array ", in_quotes(info.name), ", ", cells.source);
  return cells;
}

Cells read_cells(const SparseArray& array, const PatternOptions& options, const ShapeCheck& check) {
  return read_sparse(array, Storage::sparse, options, check);
}

Cells read_cells(const std::filesystem::path& path, const PatternOptions& options, const ShapeCheck& check) {
  if (has_extension(path, ".mtx")) {
    const MarketMatrix matrix = read_matrix_market(path);
    const Storage dense = matrix.integers ? Storage::integers : Storage::reals;
    return read_sparse(matrix.array, matrix.dense ? dense : Storage::sparse, options, check);
  }
  const auto file = open_arrays(path);
  if (is_scipy_sparse(*file)) return read_cells(read_scipy_sparse(*file), options, check);
  return read_cells(file->open(choose_array(*file, options.key)), options, check);
}

}  // namespace ziggs
