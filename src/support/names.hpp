// The words that the command line and the reports use for enumerators, in the order of their values.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ziggs/program.hpp"

namespace ziggs {

inline constexpr std::array<std::string_view, 7> operation_names{
    "attention", "sddmm", "spmm", "spmm-transposed", "linear", "backward", "backward-keys"};
inline constexpr std::array<std::string_view, 3> dtype_names{"bf16", "fp16", "fp32"};
inline constexpr std::array<std::string_view, 4> order_names{"unshared", "row-major", "greedy", "learned"};
inline constexpr std::array<std::string_view, 3> source_names{"compiled", "modelled", "measured"};

inline std::string name_of(Operation value) { return std::string(operation_names.at(static_cast<size_t>(value))); }
inline std::string name_of(DataType value) { return std::string(dtype_names.at(static_cast<size_t>(value))); }
inline std::string name_of(OrderKind value) { return std::string(order_names.at(static_cast<size_t>(value))); }
inline std::string name_of(Source value) { return std::string(source_names.at(static_cast<size_t>(value))); }

}  // namespace ziggs
