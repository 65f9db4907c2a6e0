#include "io/array.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr size_t chunk_elements = 1 << 14;

template <class Stored, class Convert>
void convert(const char* bytes, std::span<double> values, Convert to_double) {
  for (double& value : values) {
    Stored stored;
    std::memcpy(&stored, bytes, sizeof stored);
    value = to_double(stored);
    bytes += sizeof stored;
  }
}

template <class Number>
double widen(Number number) {
  return static_cast<double>(number);
}

template <class Real>
double widen(std::complex<Real> number) {
  return static_cast<double>(number.imag() == 0 ? number.real() : std::abs(number));
}

/// Converts from the first of the types that has the size.
template <class Stored, class... Others>
void convert_sized(size_t size, const char* bytes, std::span<double> values) {
  if (size == sizeof(Stored)) {
    convert<Stored>(bytes, values, [](Stored stored) { return widen(stored); });
  } else if constexpr (sizeof...(Others) > 0) {
    convert_sized<Others...>(size, bytes, values);
  } else {
    refuse("the array's numbers have ", size, " bytes each, which no type of their kind has on this machine.");
  }
}

template <class Stored, int ExponentBits, bool HasInfinities>
void convert_small_floats(const char* bytes, std::span<double> values) {
  static const std::vector<float> table = [] {
    std::vector<float> all(size_t{std::numeric_limits<Stored>::max()} + 1);
    constexpr int fraction_bits = std::numeric_limits<Stored>::digits - 1 - ExponentBits;
    for (unsigned bits = 0; bits < all.size(); ++bits) {
      all[bits] = static_cast<float>(small_float(bits, ExponentBits, fraction_bits, HasInfinities));
    }
    return all;
  }();
  convert<Stored>(bytes, values, [](Stored bits) { return table[bits]; });
}

/// An element is `width` values.
template <class Value>
std::vector<Value> to_c_order(const std::vector<Value>& values, const std::vector<int64_t>& shape, size_t width) {
  std::vector<Value> ordered(values.size());
  for (size_t stored = 0; stored < values.size() / width; ++stored) {
    size_t rest = stored;
    size_t place = 0;
    for (const int64_t length : shape) {
      place = place * length + rest % length;
      rest /= length;
    }
    std::copy_n(&values[stored * width], width, &ordered[place * width]);
  }
  return ordered;
}

/// The result grows only as `read` fills it, so a false shape costs no memory.
template <class Value, class Read>
std::vector<Value> read_in_c_order(const ArrayInfo& info, size_t width, const Read& read) {
  std::vector<Value> values;
  for (size_t left = info.elements(); left > 0;) {
    const size_t count = std::min(left, chunk_elements);
    values.resize(values.size() + count * width);
    read(std::span(values).last(count * width));
    left -= count;
  }
  if (info.fortran_order) return to_c_order(values, info.shape, width);
  return values;
}

}  // namespace

double small_float(unsigned bits, int exponent_bits, int fraction_bits, bool has_infinities) {
  const unsigned top_exponent = (1U << exponent_bits) - 1;
  const unsigned top_fraction = (1U << fraction_bits) - 1;
  const unsigned exponent = bits >> fraction_bits & top_exponent;
  const unsigned fraction = bits & top_fraction;
  double magnitude = std::ldexp(exponent == 0 ? fraction : fraction + top_fraction + 1,
                                static_cast<int>(std::max(exponent, 1U) - top_exponent / 2) - fraction_bits);
  if (exponent == top_exponent && (has_infinities || fraction == top_fraction)) {
    magnitude = fraction == 0 ? std::numeric_limits<double>::infinity() : std::numeric_limits<double>::quiet_NaN();
  }
  return bits >> (exponent_bits + fraction_bits) != 0 ? -magnitude : magnitude;
}

int64_t ArrayInfo::elements() const {
  int64_t room = INT64_MAX / static_cast<int64_t>(std::max<size_t>(type.bytes, 1));
  int64_t count = 1;
  for (const int64_t length : shape) {
    if (length > room) refuse("the array claims the shape ", show(shape), ", which no file could hold.");
    room /= std::max<int64_t>(length, 1);
    count *= length;
  }
  return count;
}

ArrayReader::ArrayReader(ArrayInfo info, std::unique_ptr<ByteSource> source)
    : info_(std::move(info)), source_(std::move(source)) {
  if (info_.type.kind == ElementKind::other) refuse("the array holds ", info_.type.name, ", not numbers.");
  const uint64_t bytes = info_.elements() * info_.type.bytes;
  if (bytes != source_->remaining()) {
    refuse("the file is ", bytes > source_->remaining() ? "shorter" : "longer", " than its header says: an array of ",
           show(info_.shape), " takes ", bytes, " bytes, but there are ", source_->remaining(), ".");
  }
}

void ArrayReader::read_bytes(std::span<char> bytes) {
  source_->read(bytes);
  if (!info_.type.big_endian || !info_.type.is_number()) return;
  const size_t word = info_.type.kind == ElementKind::complex ? info_.type.bytes / 2 : info_.type.bytes;
  if (word < 2) return;
  for (; bytes.size() >= word; bytes = bytes.subspan(word)) std::ranges::reverse(bytes.first(word));
}

void ArrayReader::read(std::span<double> values) {
  const size_t size = info_.type.bytes;
  if (!info_.type.is_number()) refuse("the array holds ", info_.type.name, ", not numbers.");
  buffer_.resize(values.size() * size);
  read_bytes(buffer_);
  const char* bytes = buffer_.data();
  switch (info_.type.kind) {
    case ElementKind::boolean:
      return convert<uint8_t>(bytes, values, [](uint8_t byte) { return byte != 0 ? 1.0 : 0.0; });
    case ElementKind::signed_integer:
      return convert_sized<int8_t, int16_t, int32_t, int64_t>(size, bytes, values);
    case ElementKind::unsigned_integer:
      return convert_sized<uint8_t, uint16_t, uint32_t, uint64_t>(size, bytes, values);
    case ElementKind::floating:
      if (size == 2) return convert_small_floats<uint16_t, 5, true>(bytes, values);
      return convert_sized<float, double, long double>(size, bytes, values);
    case ElementKind::bfloat16:
      return convert_small_floats<uint16_t, 8, true>(bytes, values);
    case ElementKind::float8_e4m3:
      return convert_small_floats<uint8_t, 4, false>(bytes, values);
    case ElementKind::float8_e5m2:
      return convert_small_floats<uint8_t, 5, true>(bytes, values);
    default:
      return convert_sized<std::complex<float>, std::complex<double>, std::complex<long double>>(size, bytes, values);
  }
}

std::vector<double> ArrayReader::read_all() {
  return read_in_c_order<double>(info_, 1, [&](std::span<double> values) { read(values); });
}

std::vector<std::byte> ArrayReader::read_all_bytes() {
  return read_in_c_order<std::byte>(info_, info_.type.bytes, [&](std::span<std::byte> bytes) {
    read_bytes({reinterpret_cast<char*>(bytes.data()), bytes.size()});
  });
}

const ArrayInfo* ArrayFile::find(std::string_view name) const {
  const auto found = std::ranges::find(arrays_, name, &ArrayInfo::name);
  return found == arrays_.end() ? nullptr : &*found;
}

std::unique_ptr<ArrayFile> open_arrays(const std::filesystem::path& path) {
  return has_extension(path, ".safetensors") ? open_safetensors(path) : open_numpy(path);
}

}  // namespace ziggs
