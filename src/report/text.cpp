#include "report/text.hpp"

#include <array>
#include <cmath>
#include <format>

#include "support/text.hpp"

namespace ziggs {

std::string fact_line(const Fact& fact) { return std::format("  {:10}{}", fact.label, fact.text); }

std::string printable(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const int code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f) {
      result += std::format("\\u{:04x}", code);
    } else {
      result += letter;
    }
  }
  return result;
}

std::string format_count(int64_t count) {
  std::string digits = std::to_string(count);
  for (auto place = std::ssize(digits) - 3; place > (count < 0 ? 1 : 0); place -= 3) digits.insert(place, 1, ',');
  return digits;
}

std::string format_number(double value) {
  return std::abs(value) < 999 ? std::format("{:.3g}", value) : std::format("{:.0f}", value);
}

std::string format_bytes(int64_t bytes) {
  static constexpr std::array units{"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 999.5; value /= 1000) ++unit;
  return concat(format_number(value), " ", units.at(unit));
}

std::string format_time(double microseconds) {
  if (microseconds < 999.5) return format_number(microseconds) + " us";
  return microseconds < 999'500 ? format_number(microseconds / 1e3) + " ms" : format_number(microseconds / 1e6) + " s";
}

std::string counted(int64_t count, std::string_view noun) {
  return concat(format_count(count), " ", noun, count == 1 ? "" : "s");
}

}  // namespace ziggs
