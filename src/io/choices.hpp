// The `.ztiles` file, which holds what was measured to be fastest for operations that have no schedule.
// docs/formats.md has its layout.
#pragma once

#include "io/container.hpp"

namespace ziggs {

/// One section: the key, which names the card and the problem, and then what was chosen for them.
struct StoredChoice {
  std::string_view tag;  ///< One for each operation.
  std::string key;
  std::string value;
};

/// A key, a part of one, or a value.
std::string choice_fields(std::initializer_list<std::string_view> names, std::initializer_list<int64_t> numbers);

/// Hands `read` the rest of each section with this tag that starts with `prefix`. Throws InputError with the path and
/// the cause.
void read_choices(const std::filesystem::path& path, std::string_view tag, std::string_view prefix,
                  const std::function<void(ByteReader&)>& read);

/// Throws InputError unless the file is whole.
void check_choices(const std::filesystem::path& path);

/// Adds to the file, in the place of any choice with the same tag and key.
void store_choice(const std::filesystem::path& path, const StoredChoice& choice);

}  // namespace ziggs
