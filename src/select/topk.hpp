#pragma once

#include "ziggs/topk.hpp"

namespace ziggs {

constexpr int score_bytes(ScoreType dtype) { return dtype == ScoreType::fp32 ? 4 : dtype == ScoreType::int8 ? 1 : 2; }

/// The search is too small a part of the time that longer rows take.
constexpr int64_t most_approximate_columns = 16384;

/// The low bits of a score's rank that a search of `steps` never reaches.
int ignored_bits(const TopkArguments& arguments);

/// The share of the exact top k that a search of `steps` finds, where one equal score stands for another. The scores
/// and the lengths lie in host memory, and the outputs are not written.
double topk_recall(const TopkArguments& arguments);

/// Throws InputError for an argument that no device takes.
void check_topk(const TopkArguments& arguments);

}  // namespace ziggs
