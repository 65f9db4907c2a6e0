#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>

#include "ziggs/error.hpp"

namespace ziggs {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

/// The items of a range, with `separator` between them.
template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) text += concat(std::exchange(before, separator), item);
  return text;
}

/// A shape or its strides, as "[2, 8, 64]".
inline std::string show(std::span<const int64_t> axes) { return concat('[', join(axes), ']'); }

/// The enumerator with this name, where `names` is in the enumerators' order.
template <class Enum>
std::optional<Enum> find_named(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

/// Throws InputError with the parts as its message.
template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw InputError(concat(parts...));
}

/// Throws Error with the parts as its message.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(concat(parts...));
}

}  // namespace ziggs
