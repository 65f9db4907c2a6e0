#include "io/source.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <locale>
#include <system_error>

#include "io/file.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

static_assert(std::endian::native == std::endian::little);

class FileSource final : public ByteSource {
 public:
  FileSource(std::ifstream stream, uint64_t size) : ByteSource(size), stream_(std::move(stream)) {}

 private:
  bool fill(std::span<char> bytes) override { return !stream_.read(bytes.data(), std::ssize(bytes)).fail(); }
  std::ifstream stream_;
};

class MemorySource : public ByteSource {
 public:
  explicit MemorySource(std::span<const char> bytes) : ByteSource(bytes.size()), bytes_(bytes) {}

 private:
  bool fill(std::span<char> bytes) override {
    std::ranges::copy(bytes_.last(remaining() + bytes.size()).first(bytes.size()), bytes.begin());
    return true;
  }

  std::span<const char> bytes_;
};

}  // namespace

void ByteSource::read(std::span<char> bytes) {
  const bool enough = bytes.size() <= remaining_;
  if (enough) remaining_ -= bytes.size();
  if (!enough || !fill(bytes)) refuse("the file is cut short.");
}

std::string ByteSource::read_string(size_t count) {
  std::string text(count, '\0');
  read(text);
  return text;
}

uint64_t ByteSource::read_integer(size_t bytes) {
  std::array<char, 8> value{};
  read(std::span(value).first(bytes));
  return std::bit_cast<uint64_t>(value);
}

std::ifstream open_stream(const std::filesystem::path& path) {
  std::error_code error;
  const bool regular = std::filesystem::is_regular_file(path, error);
  if (!regular) refuse("cannot read it: ", error ? error.message() : "it is not a regular file", ".");
  std::ifstream stream(path, std::ios::binary);
  if (!stream) refuse("cannot read it: ", last_error(), ".");
  if (stream.peek() == std::ifstream::traits_type::eof()) refuse("the file is empty.");
  return stream;
}

std::unique_ptr<ByteSource> open_source(const std::filesystem::path& path, uint64_t offset, uint64_t size) {
  std::ifstream stream = open_stream(path);
  const auto end = static_cast<uint64_t>(stream.seekg(0, std::ios::end).tellg());
  offset = std::min(offset, end);
  stream.seekg(static_cast<std::streamoff>(offset));
  return std::make_unique<FileSource>(std::move(stream), std::min(size, end - offset));
}

std::unique_ptr<ByteSource> open_memory(std::span<const char> bytes) { return std::make_unique<MemorySource>(bytes); }

void refuse_format(const std::filesystem::path& path, std::string_view expected) {
  const auto source = open_source(path, 0, 32);
  const std::string start = source->read_string(source->remaining());
  if (start.starts_with("version https://git-lfs")) {
    refuse("it is not ", expected, " but a Git LFS pointer. Run `git lfs pull` to fetch the real one.");
  }
  refuse("it is not ", expected, ": it starts with ", in_quotes(start), ".");
}

std::string in_quotes(std::string_view text) {
  constexpr size_t longest = 80;
  std::string shown(text.substr(0, longest));
  std::ranges::replace_if(
      shown, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
  return concat('"', shown, text.size() > longest ? "..." : "", '"');
}

std::string lowercase(std::string text) {
  for (char& letter : text) letter = std::tolower(letter, std::locale::classic());
  return text;
}

}  // namespace ziggs
