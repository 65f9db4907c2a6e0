#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace ziggs {

/// Bytes that are read once, in order. Failures throw InputError without the file's path.
class ByteSource {
 public:
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  virtual ~ByteSource() = default;

  /// What is left, by the word of the file or archive.
  [[nodiscard]] uint64_t remaining() const { return remaining_; }
  void read(std::span<char> bytes);
  /// The caller bounds `count`.
  std::string read_string(size_t count);
  /// An unsigned little-endian integer of at most 8 bytes.
  uint64_t read_integer(size_t bytes);

 protected:
  explicit ByteSource(uint64_t size) : remaining_(size) {}
  /// Whether all of `bytes` could be filled. `remaining` already leaves them out.
  virtual bool fill(std::span<char> bytes) = 0;

 private:
  uint64_t remaining_;
};

/// Opens a regular file that is not empty.
std::ifstream open_stream(const std::filesystem::path& path);

/// The part of a file that starts at `offset` and has at most `size` bytes.
std::unique_ptr<ByteSource> open_source(const std::filesystem::path& path, uint64_t offset = 0,
                                        uint64_t size = UINT64_MAX);

/// Bytes in memory, which must outlive the source.
std::unique_ptr<ByteSource> open_memory(std::span<const char> bytes);

/// Throws InputError for a file that is not of the `expected` kind, and says what its first bytes suggest instead.
[[noreturn]] void refuse_format(const std::filesystem::path& path, std::string_view expected);

/// A file's text for a message: in quotes, shortened, and without control characters.
std::string in_quotes(std::string_view text);

/// Lowers ASCII letters only, whatever the locale.
std::string lowercase(std::string text);

/// In any case. `extension` is such as ".npy".
inline bool has_extension(const std::filesystem::path& path, std::string_view extension) {
  return lowercase(path.extension().string()) == extension;
}

}  // namespace ziggs
