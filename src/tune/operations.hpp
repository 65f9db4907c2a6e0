// Tuning the operations that have no schedule: decode, attention under a dynamic mask, top-k and selection.
#pragma once

#include "io/choices.hpp"
#include "mask/pattern.hpp"
#include "tune/race.hpp"
#include "ziggs/audit.hpp"
#include "ziggs/decode.hpp"
#include "ziggs/dynamic.hpp"
#include "ziggs/topk.hpp"

namespace ziggs {

/// So many lengths, which fall evenly from the longest to the shortest.
std::vector<int32_t> falling_lengths(int64_t count, int64_t longest, std::optional<int64_t> shortest);

// Each `arguments` gives contiguous tensors whose addresses are yet to be set, and throws InputError if a GPU could not
// run them.

struct DecodeSizes {
  DecodeProblem problem;
  int64_t requests = 1;
  int64_t tokens = 1;               ///< Of the longest request.
  std::optional<int64_t> shortest;  ///< The lengths fall evenly to this.
  int64_t queries = 1;              ///< Of each request.
  int64_t heads = 32;
  int64_t kv_heads = 8;
  int64_t page = 64;
  std::optional<int64_t> kept_pages;
  BlockScore score = BlockScore::min_max;

  [[nodiscard]] std::vector<int32_t> lengths() const { return falling_lengths(requests, tokens, shortest); }
  [[nodiscard]] DecodeArguments arguments() const;
  /// There must be `kept_pages`.
  [[nodiscard]] PageSelectionArguments selection_arguments() const;
};

struct TopkSizes {
  ScoreType dtype = ScoreType::fp32;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t k = 0;
  bool sorted = true;
  std::optional<int64_t> shortest;  ///< The rows' lengths fall evenly to this.
  std::optional<int64_t> steps;

  [[nodiscard]] TopkArguments arguments() const;
};

struct SelectionSizes {
  Problem problem;
  int64_t tokens = 1;
  SelectionOptions options;

  [[nodiscard]] SelectionArguments arguments() const;
};

/// A pattern as a dynamic mask: blocks, or else documents.
class SampleMask {
 public:
  /// Throws InputError if it is neither.
  SampleMask(Pattern pattern, std::optional<int64_t> query_offset);

  [[nodiscard]] const Pattern& pattern() const { return pattern_; }
  [[nodiscard]] int block() const { return block_; }
  [[nodiscard]] int64_t query_offset() const { return query_offset_; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  /// `copy` holds the bytes.
  [[nodiscard]] DynamicMask at(const void* copy) const { return {form_.form, copy, form_.shape, form_.causal}; }

 private:
  void read_blocks(const Mask& mask);
  void read_documents();

  Pattern pattern_;
  DynamicMask form_;
  int block_;
  int64_t query_offset_ = 0;
  std::vector<std::byte> bytes_;
};

struct Measurement {
  std::string op;
  Verdict verdict;
  double floor_us = 0;                 ///< Modelled.
  std::optional<StoredChoice> choice;  ///< None where there is nothing to choose.
  std::optional<double> recall;        ///< Of a top-k that stops early.
};

/// One sentence.
std::string summarise(const Measurement& measurement);

// These check and time on the card that is there, with random inputs. They throw Error if there is none.
Measurement tune_decode(const DecodeSizes& sizes, const Progress& progress);
Measurement tune_dynamic(const SampleMask& sample, Operation pass, const Progress& progress);
Measurement time_page_selection(const DecodeSizes& sizes, const Progress& progress);
Measurement time_block_selection(const SelectionSizes& sizes, const Progress& progress);
Measurement time_topk(const TopkSizes& sizes, const Progress& progress);

/// `audit_on_gpu` for contiguous tensors in host memory, with no `mass`. Throws Error if there is no card.
Audit audit_on_card(const AuditArguments& arguments, const SelectionOptions& options);

}  // namespace ziggs
