#include "schedule/check.hpp"

#include <algorithm>
#include <utility>

#include "schedule/pools.hpp"
#include "schedule/replay.hpp"
#include "schedule/token_masks.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

/// What a sheet's jobs compute, as runs over the sheet's own pieces.
class SheetCoverage {
 public:
  SheetCoverage(const MaskShape& shape, int pooled_heads, const Records& records, const SheetRecords& sheet)
      : shape_(shape),
        strips_(shape.strips() * pooled_heads),
        writes_(strips_.size()),
        partial_owners_(sheet.partials, nobody) {
    pieces_.emplace_back().fill(UINT16_MAX);
    for (const PageRange pages : sheet.tasks) {
      const ReplayedTask task = replay_task(records, pages);
      for (const ReplayedJob& job : task.jobs) {
        for (int strip = 0; strip < records.shape.strips(); ++strip) add_strip(records, task, job, strip);
      }
    }
    for (const Merge& merge : sheet.merges) add_merge(merge);
    for (size_t strip = 0; strip < strips_.size(); ++strip) finish_strip(strip);
  }

  void add_plane(int head, MaskBuilder& builder) const {
    std::vector<Run> runs;
    for (int64_t strip = 0; strip < shape_.strips(); ++strip) {
      runs = strips_[head * shape_.strips() + strip];
      for (Run& run : runs) {
        if (run.piece != full_piece) run.piece = builder.intern(pieces_[run.piece]);
      }
      builder.add_strip(runs);
    }
  }

 private:
  static constexpr size_t nobody = SIZE_MAX;

  [[nodiscard]] size_t index(uint32_t head, uint32_t strip) const { return head * shape_.strips() + strip; }

  [[noreturn]] void reject(size_t strip, const char* fault) const {
    refuse("the program is wrong for the queries from ", strip % shape_.strips() * piece_tokens, ": ", fault, ".");
  }

  void add_strip(const Records& records, const ReplayedTask& task, const ReplayedJob& job, int strip) {
    const Destination destination = job.destinations[strip];
    if (destination.place.strip() >= shape_.strips()) return;
    const size_t at = index(destination.place.head(), destination.place.strip());
    if (!job.held.empty() && job.held[strip].place.bits != destination.place.bits)
      reject(at, "their results come from other queries");
    if (destination.partial == no_partial) {
      // SDDMM's segments each write their own tiles.
      writes_[at] = records.shape.step == StepKind::sddmm ? 1 : writes_[at] + 1;
    } else if (std::exchange(partial_owners_.at(destination.partial), at) != nobody) {
      reject(at, "a partial result is written twice");
    }
    for (const ReplayedStep& step : job.steps) {
      for (int piece = 0; piece < records.shape.key_pieces(); ++piece) {
        const auto [place, kept, order] = task.loads[step.load][piece];
        add_piece(strips_[at], place.head() * records.streamed_head_strips + place.strip(), kept,
                  read_piece(records.shape, records.token_masks, step.entry, strip, piece));
      }
    }
  }

  void add_piece(std::vector<Run>& runs, uint32_t column, uint16_t kept, Piece piece) {
    for (uint16_t& row : piece) row &= kept;
    if (piece == Piece{}) return;
    uint32_t id = full_piece;
    if (piece != pieces_[full_piece]) {
      const auto [found, added] = piece_ids_.try_emplace(piece, pieces_.size());
      if (added) pieces_.push_back(piece);
      id = found->second;
    }
    if (!runs.empty() && runs.back().piece == id && runs.back().first + runs.back().count == column) {
      ++runs.back().count;
    } else {
      runs.push_back({column, 1, id});
    }
  }

  void add_merge(const Merge& merge) {
    const size_t at = index(merge.head, merge.strip);
    ++writes_[at];
    for (uint32_t partial = merge.first_partial; partial < merge.first_partial + merge.partials; ++partial) {
      if (std::exchange(partial_owners_.at(partial), nobody) != at) reject(at, "they merge another row's results");
    }
  }

  void finish_strip(size_t strip) {
    if (writes_[strip] != 1) reject(strip, "they are not written exactly once");
    auto& runs = strips_[strip];
    std::ranges::sort(runs, {}, &Run::first);
    const auto overlap = [](const Run& left, const Run& right) { return left.first + left.count > right.first; };
    if (std::ranges::adjacent_find(runs, overlap) != runs.end()) reject(strip, "a key is counted twice");
  }

  MaskShape shape_;
  std::vector<std::vector<Run>> strips_;
  std::vector<uint32_t> writes_;
  std::vector<size_t> partial_owners_;
  std::vector<Piece> pieces_;
  std::unordered_map<Piece, uint32_t, RangeHash> piece_ids_;
};

}  // namespace

Mask replay_mask(const Mask& mask, const Program& program) {
  const Records records = build_records(mask, program);
  const MaskShape& shape = mask.shape();
  const int pooled_heads = program.recipe.pooled_heads;
  std::vector<std::unique_ptr<SheetCoverage>> sheets(records.sheets.size());
  parallel_for(sheets.size(), [&](size_t sheet) {
    sheets[sheet] = std::make_unique<SheetCoverage>(shape, pooled_heads, records, records.sheets[sheet]);
  });

  // A mask with one head stands for every head of a pool, and each of those has jobs of its own.
  const Pools pools(shape, pooled_heads);
  const auto build = [&](int first_head) {
    MaskBuilder builder(shape);
    for (int64_t item = 0; item < shape.batch; ++item) {
      for (int64_t head = first_head; head < first_head + shape.heads; ++head) {
        sheets[program.sheet_of_pool[pools.of(item, head)]]->add_plane(static_cast<int>(head % pooled_heads), builder);
      }
    }
    return std::move(builder).finish();
  };
  Mask result = build(0);
  for (int head = 1; shape.heads == 1 && head < pooled_heads; ++head) {
    if (build(head) != result) refuse("the program is wrong: it gives heads that share a mask different keys.");
  }
  return result;
}

void check_program(const Mask& mask, const Program& program) {
  if (replay_mask(mask, program) != mask) refuse("the program is wrong: its tasks do not cover its mask exactly.");
}

}  // namespace ziggs
