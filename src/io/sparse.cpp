#include "io/sparse.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "support/text.hpp"

namespace ziggs {
namespace {

void require(bool holds, std::string_view member) {
  if (!holds) refuse("the SciPy matrix is damaged: its ", member, " array is missing or does not fit the others.");
}

const ArrayInfo& member(const ArrayFile& file, std::string_view name, size_t axes) {
  const ArrayInfo* array = file.find(name);
  require(array != nullptr && array->shape.size() == axes, name);
  if (array->elements() > max_sparse_entries) {
    refuse("the matrix stores ", array->elements(), " entries, but the limit is ", max_sparse_entries, ".");
  }
  return *array;
}

std::vector<int32_t> read_indices(const ArrayFile& file, std::string_view name, size_t axes = 1) {
  const ArrayInfo& array = member(file, name, axes);
  require(array.type.is_integer(), name);
  std::vector<int32_t> indices;
  for (const double index : file.open(array).read_all()) {
    if (std::abs(index) > max_sparse_length) {
      refuse("the matrix has ", index, " in its ", name, " array, but the limit is ", max_sparse_length, ".");
    }
    indices.push_back(static_cast<int32_t>(index));
  }
  return indices;
}

std::string read_format(const ArrayFile& file) {
  const ArrayInfo& array = member(file, "format", 0);
  std::string format(array.type.bytes, '\0');
  file.open(array).read_bytes(format);
  // The name is ASCII, stored as bytes or as UTF-32.
  std::erase(format, '\0');
  return format;
}

/// CSR is BSR with blocks of one element, and CSC is CSR of the transpose.
void read_compressed(const ArrayFile& file, const std::string& format, SparseArray& array) {
  const bool blocked = format == "bsr";
  const bool by_column = format == "csc";
  const ArrayInfo& data = member(file, "data", blocked ? 3 : 1);
  const int64_t height = blocked ? data.shape[1] : 1;
  const int64_t width = blocked ? data.shape[2] : 1;
  const std::vector<int32_t> starts = read_indices(file, "indptr");
  const std::vector<int32_t> indices = read_indices(file, "indices");
  require(std::ssize(indices) == data.shape[0] && height > 0 && width > 0 && height <= array.rows, "data");
  require((std::ssize(starts) - 1) * height == array.shape[by_column ? 1 : 0] && !starts.empty() &&
              starts.front() == 0 && std::ranges::is_sorted(starts) && starts.back() <= std::ssize(indices),
          "indptr");
  const std::vector<double> values = file.open(data).read_all();
  auto value = values.begin();
  for (int64_t line = 0; line + 1 < std::ssize(starts); ++line) {
    for (int64_t block = starts[line]; block < starts[line + 1]; ++block) {
      for (int64_t element = 0; element < height * width; ++element) {
        const int64_t major = line * height + element / width;
        const int64_t minor = indices[block] * width + element % width;
        array.add(by_column ? minor : major, by_column ? major : minor, *value++);
      }
    }
  }
}

void read_coordinates(const ArrayFile& file, SparseArray& array) {
  const std::vector<double> values = file.open(member(file, "data", 1)).read_all();
  const bool stacked = file.find("coords") != nullptr;
  std::vector<int32_t> coordinates = stacked ? read_indices(file, "coords", 2) : read_indices(file, "row");
  if (!stacked) {
    const std::vector<int32_t> columns = read_indices(file, "col");
    require(columns.size() == coordinates.size(), "col");
    coordinates.append_range(columns);
  }
  require(coordinates.size() == array.shape.size() * values.size(), "data");
  const size_t last_axis = array.shape.size() - 1;
  for (size_t entry = 0; entry < values.size(); ++entry) {
    int64_t row = 0;
    for (size_t axis = 0; axis < last_axis; ++axis) {
      const int64_t index = coordinates[axis * values.size() + entry];
      require(index >= 0 && index < array.shape[axis], stacked ? "coords" : "row");
      row = row * array.shape[axis] + index;
    }
    array.add(row, coordinates[last_axis * values.size() + entry], values[entry]);
  }
}

void read_diagonals(const ArrayFile& file, SparseArray& array) {
  const ArrayInfo& data = member(file, "data", 2);
  const std::vector<int32_t> offsets = read_indices(file, "offsets");
  require(std::ssize(offsets) == data.shape[0], "offsets");
  const std::vector<double> values = file.open(data).read_all();
  for (int64_t place = 0; place < std::ssize(values); ++place) {
    const int64_t column = place % data.shape[1];
    const int64_t row = column - offsets[place / data.shape[1]];
    // Diagonals are padded to one length, with any values.
    if (row >= 0 && row < array.rows && column < array.shape[1]) array.add(row, column, values[place]);
  }
}

}  // namespace

SparseArray::SparseArray(std::vector<int64_t> lengths) : shape(std::move(lengths)) {
  if (shape.size() < 2) refuse("the sparse array has fewer than 2 axes.");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) refuse("the matrix claims a length of ", shape[axis], ".");
    if (axis + 1 < shape.size() && shape[axis] <= max_sparse_length) rows *= shape[axis];
    if (std::max(rows, shape[axis]) > max_sparse_length) {
      refuse("the matrix passes the limit of ", max_sparse_length, " rows or columns.");
    }
  }
}

void SparseArray::add(int64_t row, int64_t column, double value) {
  if (row < 0 || row >= rows || column < 0 || column >= shape.back()) {
    refuse("an entry lies outside the matrix of ", rows, " x ", shape.back(), ".");
  }
  if (value == 0) return;
  if (std::ssize(entries) == max_sparse_entries) refuse("the matrix passes the limit of ", entries.size(), " entries.");
  entries.push_back({static_cast<uint32_t>(row), static_cast<uint32_t>(column), value});
}

void SparseArray::sum_duplicates() {
  const auto place = [](const SparseEntry& entry) { return uint64_t{entry.row} << 32 | entry.column; };
  if (!std::ranges::is_sorted(entries, {}, place)) std::ranges::stable_sort(entries, {}, place);
  for (size_t i = 1; i < entries.size(); ++i) {
    if (place(entries[i - 1]) == place(entries[i])) entries[i].value += std::exchange(entries[i - 1].value, 0);
  }
  std::erase_if(entries, [](const SparseEntry& entry) { return entry.value == 0; });
}

bool is_scipy_sparse(const ArrayFile& file) {
  const ArrayInfo* format = file.find("format");
  return format != nullptr && format->type.kind == ElementKind::text && file.find("shape") != nullptr &&
         file.find("data") != nullptr;
}

SparseArray read_scipy_sparse(const ArrayFile& file) {
  const std::string format = read_format(file);
  const std::vector<int32_t> shape = read_indices(file, "shape");
  SparseArray array({shape.begin(), shape.end()});
  require(format == "coo" || shape.size() == 2, "shape");
  if (format == "coo") {
    read_coordinates(file, array);
  } else if (format == "csr" || format == "csc" || format == "bsr") {
    read_compressed(file, format, array);
  } else if (format == "dia") {
    read_diagonals(file, array);
  } else {
    refuse("the SciPy matrix has the format ", in_quotes(format), ", but csr, csc, coo, bsr and dia are known.");
  }
  array.sum_duplicates();
  return array;
}

}  // namespace ziggs
