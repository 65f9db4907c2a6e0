#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/source.hpp"

// Readers throw InputError with the cause. The caller, who knows what the file is for, adds its path.

namespace ziggs {

enum class ElementKind : uint8_t {
  boolean,
  signed_integer,
  unsigned_integer,
  floating,  ///< IEEE 754, or this machine's long double.
  bfloat16,
  float8_e4m3,
  float8_e5m2,
  complex,
  text,
  other,  ///< Can be listed but not read.
};

struct ElementType {
  ElementKind kind = ElementKind::other;
  size_t bytes = 0;
  bool big_endian = false;
  std::string name;  ///< For messages.

  [[nodiscard]] bool is_integer() const { return kind <= ElementKind::unsigned_integer; }
  [[nodiscard]] bool is_number() const { return kind <= ElementKind::complex; }
};

struct ArrayInfo {
  std::string name;  ///< Empty in a .npy file.
  ElementType type;
  std::vector<int64_t> shape;
  bool fortran_order = false;  ///< The first axis varies fastest, instead of the last.

  /// Throws InputError if the array's bytes could not be counted in 63 bits.
  [[nodiscard]] int64_t elements() const;
};

/// Streams one array's elements in the order in which they are stored. Nothing is allocated on a header's word alone.
class ArrayReader {
 public:
  /// Throws unless the source claims exactly the array's bytes.
  ArrayReader(ArrayInfo info, std::unique_ptr<ByteSource> source);

  [[nodiscard]] const ArrayInfo& info() const { return info_; }

  /// Fills `bytes` with whole elements, in little-endian order.
  void read_bytes(std::span<char> bytes);
  /// Converts numbers of any type. A complex number that is not real gives its magnitude.
  void read(std::span<double> values);
  /// The whole array in C order.
  [[nodiscard]] std::vector<double> read_all();
  /// The same, as `read_bytes` gives it.
  [[nodiscard]] std::vector<std::byte> read_all_bytes();

 private:
  ArrayInfo info_;
  std::unique_ptr<ByteSource> source_;
  std::vector<char> buffer_;
};

/// A file of named arrays. It must outlive its readers.
class ArrayFile {
 public:
  ArrayFile() = default;
  ArrayFile(const ArrayFile&) = delete;
  ArrayFile& operator=(const ArrayFile&) = delete;
  virtual ~ArrayFile() = default;

  [[nodiscard]] const std::vector<ArrayInfo>& arrays() const { return arrays_; }
  /// Null if there is none of that name.
  [[nodiscard]] const ArrayInfo* find(std::string_view name) const;
  /// `array` is one of `arrays()`.
  [[nodiscard]] ArrayReader open(const ArrayInfo& array) const { return {array, open_data(&array - arrays_.data())}; }

 protected:
  [[nodiscard]] virtual std::unique_ptr<ByteSource> open_data(size_t index) const = 0;
  void add(ArrayInfo array) { arrays_.push_back(std::move(array)); }

 private:
  std::vector<ArrayInfo> arrays_;
};

/// A .npy or .npz file. As in NumPy, the contents decide which.
std::unique_ptr<ArrayFile> open_numpy(const std::filesystem::path& path);

std::unique_ptr<ArrayFile> open_safetensors(const std::filesystem::path& path);

/// As safetensors if the name says so, and else as NumPy's.
std::unique_ptr<ArrayFile> open_arrays(const std::filesystem::path& path);

/// What precedes the elements in a .npy file of C order. `descr` is NumPy's name of the type, such as "|b1".
std::string npy_header(std::string_view descr, std::span<const int64_t> shape);

/// NumPy's name of a little-endian type, or nothing if NumPy lacks the type.
std::string npy_descr(const ElementType& type);

/// The type that safetensors calls `dtype`, such as "BF16", and the way back. The name is empty if there is none.
ElementType safetensors_type(std::string_view dtype);
std::string_view safetensors_dtype(const ElementType& type);

/// What precedes the elements in a .safetensors file whose arrays lie in this order.
std::string safetensors_header(std::span<const ArrayInfo> arrays);

/// A small float with an IEEE layout. Without infinities, only the largest magnitude is NaN.
double small_float(unsigned bits, int exponent_bits, int fraction_bits, bool has_infinities);

}  // namespace ziggs
