#include "report/pictures.hpp"

#include <algorithm>
#include <functional>

#include "mask/rows.hpp"
#include "schedule/pools.hpp"
#include "support/math.hpp"

namespace ziggs {
namespace {

/// Past this many groups their colours would blur, so all take one.
constexpr size_t max_coloured_groups = 64;

size_t group_hue(const Sheet& sheet, size_t group) { return sheet.tasks.size() <= max_coloured_groups ? group : 0; }

/// Draws one strip's keys within a range, with the strip's first query at `top`.
void draw_strip(Canvas& canvas, const Mask& mask, uint32_t strip_id, int64_t top, Interval keys, size_t hue) {
  // Single tokens show only where a piece takes several pixels.
  const bool by_token = canvas.rows_per_pixel() < piece_tokens / 2;
  for (const Run& run : mask.runs(strip_id)) {
    const int64_t left = std::max(keys.begin, int64_t{run.first} * piece_tokens);
    const int64_t right = std::min(keys.end, int64_t{run.first + run.count} * piece_tokens);
    const Piece& piece = mask.pieces()[run.piece];
    if (run.piece == full_piece || !by_token) {
      const auto live = static_cast<double>(live_bits(piece));
      canvas.fill({top, top + piece_tokens, left, right}, live / (piece_tokens * piece_tokens), hue);
      continue;
    }
    for (int64_t first = left; first < right; first += piece_tokens) {
      for (int query = 0; query < piece_tokens; ++query) {
        for_each_bit(piece[query], [&](int key) {
          canvas.fill({top + query, top + query + 1, first + key, first + key + 1}, 1, hue);
        });
      }
    }
  }
}

/// One axis of a grid of jobs and loads. Where there is room, a gap parts each item from the next.
class Axis {
 public:
  explicit Axis(int64_t items) : items_(items), pitch_(std::max<int64_t>(1, Canvas::max_pixels / (items + 1))) {}
  [[nodiscard]] int64_t length() const { return items_ * pitch_; }
  [[nodiscard]] int64_t begin(int64_t item) const { return item * pitch_; }
  [[nodiscard]] int64_t end(int64_t item) const { return (item + 1) * pitch_ - (pitch_ >= 6 ? 1 : 0); }

 private:
  int64_t items_;
  int64_t pitch_;
};

/// The tasks' jobs down and their loads across.
Canvas draw_tasks(std::span<const Task> tasks, const std::function<size_t(size_t task, const Job& job)>& hue) {
  int64_t jobs = 0;
  for (const Task& task : tasks) jobs += std::ssize(task.jobs);
  const Axis down(jobs);
  const Axis across(most_loads(tasks));
  Canvas canvas(down.length(), across.length());
  int64_t top = 0;
  for (size_t index = 0; index < tasks.size(); ++index) {
    const Task& task = tasks[index];
    for (int64_t load = 0; load < std::ssize(task.users); ++load) {
      for_each_bit(task.users[load], [&](int job) {
        canvas.fill({down.begin(top + job), down.end(top + job), across.begin(load), across.end(load)}, 1,
                    hue(index, task.jobs[job]));
      });
    }
    top += std::ssize(task.jobs);
  }
  return canvas;
}

}  // namespace

Canvas draw_mask(const Mask& mask, int64_t plane) {
  Canvas canvas(mask.shape().queries, mask.shape().keys);
  int64_t top = 0;
  for (const uint32_t id : mask.strip_ids(plane)) {
    draw_strip(canvas, mask, id, top, {0, mask.shape().keys}, 0);
    top += piece_tokens;
  }
  return canvas;
}

Canvas draw_grouped_rows(const Mask& mask, const Program& program, int64_t pool) {
  const Recipe& recipe = program.recipe;
  const Sheet& sheet = program.sheets[program.sheet_of_pool[pool]];
  const Pools pools(mask.shape(), recipe.pooled_heads);
  std::vector<std::pair<Segment, size_t>> segments;
  for (size_t group = 0; group < sheet.tasks.size(); ++group) {
    for (const Job& job : sheet.tasks[group].jobs) {
      for (const Segment& segment : job.segments) segments.emplace_back(segment, group_hue(sheet, group));
    }
  }

  Canvas canvas(std::ssize(segments) * recipe.row_tokens(), mask.shape().keys);
  const int64_t strips = recipe.row_tokens() / piece_tokens;
  const int64_t column_tokens = recipe.column_tokens();
  int64_t top = 0;
  for (const auto& [segment, hue] : segments) {
    const auto ids = mask.strip_ids(pools.plane(pool, segment.head));
    const Interval keys{segment.first_column * column_tokens, segment.end_column * column_tokens};
    for (int64_t strip = segment.row * strips; strip < (segment.row + 1) * strips; ++strip, top += piece_tokens) {
      if (strip < std::ssize(ids)) draw_strip(canvas, mask, ids[strip], top, keys, hue);
    }
  }
  return canvas;
}

Canvas draw_packed_groups(const Sheet& sheet) {
  return draw_tasks(sheet.tasks, [&](size_t group, const Job& /*job*/) { return group_hue(sheet, group); });
}

Canvas draw_order(const Task& task) {
  return draw_tasks({&task, 1}, [](size_t /*group*/, const Job& job) { return job.consumer; });
}

int64_t most_loads(std::span<const Task> tasks) {
  int64_t most = 0;
  for (const Task& task : tasks) most = std::max(most, std::ssize(task.users));
  return most;
}

}  // namespace ziggs
