#pragma once

#include "ziggs/topk.hpp"

namespace ziggs {

constexpr int score_bytes(ScoreType dtype) { return dtype == ScoreType::fp32 ? 4 : dtype == ScoreType::int8 ? 1 : 2; }

/// Throws InputError for an argument that no device takes.
void check_topk(const TopkArguments& arguments);

}  // namespace ziggs
