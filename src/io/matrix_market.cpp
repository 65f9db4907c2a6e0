#include <algorithm>
#include <charconv>
#include <cmath>

#include "io/sparse.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr size_t max_line_bytes = 1 << 20;

/// A text file as lines of words.
class Lines {
 public:
  explicit Lines(const std::filesystem::path& path) : stream_(open_stream(path)) {}

  /// Moves to the next line that is not blank, if there is one.
  bool next() {
    do {
      if (!read_line()) return false;
      split(line_);
    } while (words_.empty());
    return true;
  }

  /// The same, past comments too.
  bool next_data() {
    while (next()) {
      if (!words_[0].starts_with('%')) return true;
    }
    return false;
  }

  [[nodiscard]] const std::vector<std::string_view>& words() const { return words_; }

  template <class... Parts>
  [[noreturn]] void refuse_here(const Parts&... parts) const {
    refuse("line ", number_, " ", parts..., ".");
  }

  void require_words(size_t count) const {
    if (words_.size() != count) refuse_here("has ", words_.size(), " fields, but ", count, " are expected");
  }

  [[nodiscard]] double number(size_t index) const {
    std::string_view word = words_[index];
    if (word.starts_with('+')) word.remove_prefix(1);
    double value = 0;
    const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
    if (error != std::errc{} || end != word.end()) refuse_here("has ", in_quotes(words_[index]), " for a number");
    return value;
  }

  [[nodiscard]] int64_t integer(size_t index, std::string_view what, int64_t least, int64_t most) const {
    const double value = number(index);
    if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
      refuse_here("has ", in_quotes(words_[index]), " for ", what, ", but the limits are ", least, " and ", most);
    }
    return static_cast<int64_t>(value);
  }

 private:
  /// A line ends with LF, CR LF, CR or the file.
  bool read_line() {
    constexpr int end = std::ifstream::traits_type::eof();
    std::streambuf& input = *stream_.rdbuf();
    ++number_;
    line_.clear();
    int letter = input.sbumpc();
    for (; letter != end && letter != '\n' && letter != '\r'; letter = input.sbumpc()) {
      if (line_.size() == max_line_bytes) refuse_here("passes the limit of ", max_line_bytes, " bytes");
      line_ += static_cast<char>(letter);
    }
    if (letter == '\r' && input.sgetc() == '\n') input.sbumpc();
    return letter != end || !line_.empty();
  }

  void split(std::string_view line) {
    constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
    if (number_ == 1 && line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    const auto is_space = [](char letter) { return letter == ' ' || letter == '\t'; };
    words_.clear();
    for (const auto* end = line.begin();;) {
      const auto* begin = std::find_if_not(end, line.end(), is_space);
      if (begin == line.end()) return;
      end = std::find_if(begin, line.end(), is_space);
      words_.emplace_back(begin, end);
    }
  }

  std::ifstream stream_;
  std::string line_;
  std::vector<std::string_view> words_;
  int64_t number_ = 0;
};

struct Banner {
  bool dense = false;
  bool integers = false;
  size_t value_words = 1;
  int mirror = 0;  ///< The factor from an entry to its image across the diagonal, or 0 if it has none.
};

Banner read_banner(const Lines& lines) {
  const auto choice = [&](size_t index, std::initializer_list<std::string_view> known) {
    std::string word = lowercase(std::string(lines.words()[index]));
    if (!std::ranges::contains(known, word)) {
      lines.refuse_here("has ", in_quotes(word), " where a word such as ", *known.begin(), " is expected");
    }
    return word;
  };
  if (lines.words().size() < 5) lines.refuse_here("must name the object, the format, the field and the symmetry");
  choice(1, {"matrix"});
  const bool dense = choice(2, {"coordinate", "array"}) == "array";
  const std::string field = choice(3, {"real", "double", "complex", "integer", "unsigned-integer", "pattern"});
  const std::string symmetry = choice(4, {"general", "symmetric", "skew-symmetric", "hermitian"});
  if (dense && field == "pattern") lines.refuse_here("declares an array of the field pattern, which has no values");
  Banner banner{.dense = dense, .integers = field.ends_with("integer")};
  if (field == "pattern") banner.value_words = 0;
  if (field == "complex") banner.value_words = 2;
  if (symmetry != "general") banner.mirror = symmetry == "skew-symmetric" ? -1 : 1;
  return banner;
}

/// Adds the value that ends the line. As in arrays, a complex number that is not real gives its magnitude.
void add_entry(const Lines& lines, const Banner& banner, int64_t row, int64_t column, SparseArray& array) {
  const size_t first = lines.words().size() - banner.value_words;
  double value = banner.value_words == 0 ? 1 : lines.number(first);
  if (banner.value_words == 2 && lines.number(first + 1) != 0) value = std::hypot(value, lines.number(first + 1));
  array.add(row, column, value);
  if (banner.mirror != 0 && row != column) array.add(column, row, banner.mirror * value);
}

void next_entry(Lines& lines, size_t words, int64_t read, int64_t declared) {
  if (!lines.next_data()) refuse("the file is cut short: it has ", read, " entries, but declares ", declared, ".");
  lines.require_words(words);
}

void read_coordinates(Lines& lines, const Banner& banner, SparseArray& array) {
  const int64_t declared = lines.integer(2, "the number of entries", 0, max_sparse_entries);
  for (int64_t read = 0; read < declared; ++read) {
    next_entry(lines, 2 + banner.value_words, read, declared);
    const int64_t row = lines.integer(0, "a row", 1, array.shape[0]);
    const int64_t column = lines.integer(1, "a column", 1, array.shape[1]);
    add_entry(lines, banner, row - 1, column - 1, array);
  }
}

/// Elements come column by column. With symmetry only the lower triangle does, less the diagonal if it is skew.
void read_elements(Lines& lines, const Banner& banner, SparseArray& array) {
  const int64_t declared =
      banner.mirror == 0 ? array.rows * array.shape[1] : array.rows * (array.rows + banner.mirror) / 2;
  for (int64_t column = 0, read = 0; read < declared; ++column) {
    const int64_t top = banner.mirror == 0 ? 0 : column + (banner.mirror < 0 ? 1 : 0);
    for (int64_t row = top; row < array.rows; ++row) {
      next_entry(lines, banner.value_words, read++, declared);
      add_entry(lines, banner, row, column, array);
    }
  }
}

}  // namespace

MarketMatrix read_matrix_market(const std::filesystem::path& path) {
  Lines lines(path);
  const std::string magic = lines.next() ? lowercase(std::string(lines.words()[0])) : "";
  // Collections of graphs often have a single percent sign.
  if (magic != "%%matrixmarket" && magic != "%matrixmarket") refuse_format(path, "a Matrix Market file");
  const Banner banner = read_banner(lines);
  if (!lines.next_data()) refuse("the file is cut short: it has no line of sizes.");
  lines.require_words(banner.dense ? 2 : 3);
  SparseArray array({lines.integer(0, "the number of rows", 0, max_sparse_length),
                     lines.integer(1, "the number of columns", 0, max_sparse_length)});
  if (banner.mirror != 0 && array.rows != array.shape[1]) lines.refuse_here("gives a symmetric matrix unequal sides");
  (banner.dense ? read_elements : read_coordinates)(lines, banner, array);
  if (lines.next_data()) lines.refuse_here("is past the entries that the file declares");
  array.sum_duplicates();
  return {std::move(array), banner.dense, banner.integers};
}

}  // namespace ziggs
