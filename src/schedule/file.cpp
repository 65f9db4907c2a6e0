#include "schedule/file.hpp"

#include <bit>
#include <climits>
#include <cmath>
#include <utility>

#include "io/container.hpp"
#include "io/file.hpp"
#include "mask/stored.hpp"
#include "schedule/check.hpp"
#include "schedule/parts.hpp"
#include "schedule/workload.hpp"
#include "support/math.hpp"
#include "support/text.hpp"
#include "target/target.hpp"

namespace ziggs {
namespace {

constexpr Format schedule_format{.magic = "ZIGSCHED", .name = "schedule", .version = 1};
constexpr const char* cell_tag = "CELL";
constexpr const char* mask_tag = "MASK";
constexpr const char* program_tag = "PROG";
constexpr const char* receipt_tag = "RCPT";

template <class Item, class Put>
void put_list(ByteWriter& out, const std::vector<Item>& items, const Put& put) {
  out.put(items.size());
  for (const Item& item : items) put(item);
}

template <class Get>
auto get_list(ByteReader& in, const Get& get) {
  std::vector<decltype(get())> items;
  for (size_t left = in.get_count(); left > 0; --left) items.push_back(get());
  return items;
}

template <class Enum>
void put_enum(ByteWriter& out, Enum value) {
  out.put(static_cast<uint64_t>(value));
}

template <class Enum>
Enum get_enum(ByteReader& in, Enum last) {
  return static_cast<Enum>(in.get(static_cast<uint64_t>(last)));
}

int get_int(ByteReader& in) { return static_cast<int>(in.get(INT_MAX)); }
uint32_t get_u32(ByteReader& in) { return static_cast<uint32_t>(in.get(UINT32_MAX)); }

/// A sequence of 32-bit values, stored as differences that wrap around.
class Deltas {
 public:
  void put(ByteWriter& out, uint32_t value) {
    out.put_signed(static_cast<int32_t>(value - last_));
    last_ = value;
  }
  uint32_t get(ByteReader& in) { return last_ += static_cast<uint32_t>(in.get_signed()); }

 private:
  uint32_t last_ = 0;
};

/// Lists the set bits of `users`, or those that differ from `previous` if they are fewer.
void put_users(ByteWriter& out, uint64_t users, uint64_t previous) {
  const bool as_changes = std::popcount(users ^ previous) < std::popcount(users);
  const uint64_t bits = as_changes ? users ^ previous : users;
  out.put(2 * std::popcount(bits) + (as_changes ? 1 : 0));
  int next = 0;
  for_each_bit(bits, [&](int bit) {
    out.put(bit - next);
    next = bit + 1;
  });
}

uint64_t get_users(ByteReader& in, uint64_t previous) {
  const uint64_t header = in.get(2 * max_task_jobs + 1);
  uint64_t users = header % 2 == 1 ? previous : 0;
  uint64_t bit = 0;
  for (uint64_t left = header / 2; left > 0; --left, ++bit) {
    bit += in.get(max_task_jobs);
    if (bit >= max_task_jobs) refuse("the file is damaged: a load is used by job ", bit, ".");
    users ^= uint64_t{1} << bit;
  }
  return users;
}

void put_task(ByteWriter& out, const Task& task) {
  Deltas rows;
  Deltas starts;
  put_list(out, task.jobs, [&](const Job& job) {
    put_list(out, job.segments, [&](const Segment& segment) {
      out.put(segment.head);
      rows.put(out, segment.row);
      out.put(segment.first_column);
      out.put(segment.end_column + 1U);
    });
    out.put(job.consumer);
    starts.put(out, job.start);
  });
  Deltas columns;
  put_list(out, task.columns, [&](uint32_t column) { columns.put(out, column); });
  uint64_t previous = 0;
  put_list(out, task.users, [&](uint64_t users) { put_users(out, users, std::exchange(previous, users)); });
}

// Braced initialisers run from left to right, which the readers below rely on.
Task get_task(ByteReader& in) {
  Deltas rows;
  Deltas starts;
  Deltas columns;
  uint64_t previous = 0;
  const auto get_segment = [&] {
    return Segment{
        .head = get_u32(in), .row = rows.get(in), .first_column = get_u32(in), .end_column = get_u32(in) - 1};
  };
  const auto get_job = [&] {
    return Job{.segments = get_list(in, get_segment), .consumer = get_u32(in), .start = starts.get(in)};
  };
  return {.jobs = get_list(in, get_job),
          .columns = get_list(in, [&] { return columns.get(in); }),
          .users = get_list(in, [&] { return previous = get_users(in, previous); })};
}

void put_problem(ByteWriter& out, const Problem& problem) {
  for (const int size : {problem.batch, problem.heads, problem.kv_heads, problem.head_dim, problem.value_dim}) {
    out.put(size);
  }
  put_enum(out, problem.dtype);
}

Problem get_problem(ByteReader& in) {
  return {.batch = get_int(in),
          .heads = get_int(in),
          .kv_heads = get_int(in),
          .head_dim = get_int(in),
          .value_dim = get_int(in),
          .dtype = get_enum(in, DataType::fp32)};
}

void put_recipe(ByteWriter& out, const Recipe& recipe) {
  const KernelConfig& kernel = recipe.kernel;
  put_enum(out, kernel.engine);
  for (const int value : {kernel.consumers, kernel.warps, kernel.rows, kernel.keys, kernel.slots, kernel.width,
                          recipe.unit, recipe.pooled_heads, recipe.group_jobs, recipe.split_columns}) {
    out.put(value);
  }
  out.put(recipe.by_similarity ? 1 : 0);
}

Recipe get_recipe(ByteReader& in) {
  return {.kernel = {.engine = get_enum(in, Engine::scalar),
                     .consumers = get_int(in),
                     .warps = get_int(in),
                     .rows = get_int(in),
                     .keys = get_int(in),
                     .slots = get_int(in),
                     .width = get_int(in)},
          .unit = get_int(in),
          .pooled_heads = get_int(in),
          .group_jobs = get_int(in),
          .split_columns = get_int(in),
          .by_similarity = in.get(1) == 1};
}

std::string encode_program(const Program& program) {
  ByteWriter out;
  put_enum(out, program.operation);
  put_problem(out, program.problem);
  if (program.operation == Operation::backward_keys) out.put(program.problem.streamed_heads);
  out.put_string(program.gpu);
  put_recipe(out, program.recipe);
  put_enum(out, program.order);
  put_enum(out, program.source);
  out.put_double(program.microseconds);
  put_list(out, program.sheets,
           [&](const Sheet& sheet) { put_list(out, sheet.tasks, [&](const Task& task) { put_task(out, task); }); });
  put_list(out, program.sheet_of_pool, [&](uint32_t sheet) { out.put(sheet); });
  for (const TokenPart& part : program.parts) {
    for (const std::vector<uint32_t>* order : {&part.queries, &part.keys}) {
      Deltas tokens;
      put_list(out, *order, [&](uint32_t token) { tokens.put(out, token); });
    }
    if (part.area) out.put_string(encode_mask(*part.area));
  }
  return out.bytes();
}

/// The name becomes part of file names, so it is held to what the table of GPUs can give.
std::string get_gpu(ByteReader& in) {
  const std::string_view name = in.get_string();
  if (name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != std::string_view::npos) {
    refuse("the file is damaged: a program's GPU has a name that no GPU has.");
  }
  return std::string(name);
}

double get_microseconds(ByteReader& in) {
  const double value = in.get_double();
  if (!std::isfinite(value) || value < 0) refuse("the file is damaged: a program takes ", value, " microseconds.");
  return value;
}

Program get_program(ByteReader& in) {
  const Operation operation = get_enum(in, Operation::backward_keys);
  Problem problem = get_problem(in);
  if (operation == Operation::backward_keys) problem.streamed_heads = get_int(in);
  Program program{.operation = operation,
                  .problem = problem,
                  .gpu = get_gpu(in),
                  .recipe = get_recipe(in),
                  .order = get_enum(in, OrderKind::learned),
                  .source = get_enum(in, Source::measured),
                  .microseconds = get_microseconds(in),
                  .sheets = get_list(in, [&] { return Sheet{get_list(in, [&] { return get_task(in); })}; }),
                  .sheet_of_pool = get_list(in, [&] { return get_u32(in); })};
  while (!in.at_end() && program.parts.size() < max_parts) {
    TokenPart& part = program.parts.emplace_back();
    for (std::vector<uint32_t>* order : {&part.queries, &part.keys}) {
      Deltas tokens;
      *order = get_list(in, [&] { return tokens.get(in); });
    }
    if (!in.at_end()) part.area = decode_mask(in.get_string());
  }
  return program;
}

std::string encode_receipt(const Receipt& receipt) {
  ByteWriter out;
  out.put(receipt.settings.high);
  out.put(receipt.settings.low);
  out.put(receipt.table_hits);
  out.put(receipt.table_misses);
  return out.bytes();
}

Receipt get_receipt(ByteReader& in) {
  return {.settings = {.high = in.get(), .low = in.get()},
          .table_hits = static_cast<int64_t>(in.get(INT64_MAX)),
          .table_misses = static_cast<int64_t>(in.get(INT64_MAX))};
}

int64_t get_cell_tokens(ByteReader& in) {
  const int cell_tokens = get_int(in);
  if (cell_tokens == 0) refuse("the file is damaged: its cells have no tokens.");
  return cell_tokens;
}

template <class Get>
auto parse_section(const Section& section, const Get& get) {
  ByteReader in(section.bytes);
  auto value = get(in);
  if (!in.at_end()) refuse("the file is damaged: its ", section.tag, " section has bytes left over.");
  return value;
}

}  // namespace

std::string encode_schedule_file(const ScheduleFile& file) {
  ByteWriter cell;
  cell.put(file.cell_tokens);
  std::vector<Section> sections{{cell_tag, cell.bytes()}, {mask_tag, file.mask}};
  for (const auto& [program, receipt] : file.programs) {
    sections.push_back({program_tag, encode_program(program)});
    if (receipt) sections.push_back({receipt_tag, encode_receipt(*receipt)});
  }
  return pack_container(schedule_format, sections);
}

ScheduleFile decode_schedule_file(std::string_view bytes) {
  std::vector<Section> sections = unpack_container(schedule_format, bytes).sections;
  if (sections.size() < 2 || sections[0].tag != cell_tag || sections[1].tag != mask_tag) {
    refuse("the file is damaged: it does not open with its mask.");
  }
  ScheduleFile file{
      .mask = std::move(sections[1].bytes), .cell_tokens = parse_section(sections[0], get_cell_tokens), .programs = {}};
  for (size_t i = 2; i < sections.size(); ++i) {
    if (sections[i].tag == program_tag) {
      file.programs.push_back({parse_section(sections[i], get_program), std::nullopt});
    } else if (sections[i].tag == receipt_tag && sections[i - 1].tag == program_tag) {
      file.programs.back().receipt = parse_section(sections[i], get_receipt);
    } else {
      refuse("the file is damaged: section ", i + 1, " has a tag that does not belong there.");
    }
  }
  return file;
}

ScheduleFile read_schedule_file(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  return about_file(path, [&] { return decode_schedule_file(bytes); });
}

Schedule checked_schedule(const ScheduleFile& file) {
  Schedule schedule{.mask = decode_mask(file.mask), .cell_tokens = file.cell_tokens, .programs = {}};
  for (const StoredProgram& stored : file.programs) {
    check_program(held_rows_mask(stored.program, schedule.mask), stored.program);
    schedule.programs.push_back(stored.program);
  }
  return schedule;
}

int64_t metadata_bytes(const Program& program) { return static_cast<int64_t>(stored_bytes(encode_program(program))); }

Schedule load_schedule(const std::filesystem::path& path) {
  const ScheduleFile file = read_schedule_file(path);
  return about_file(path, [&] { return checked_schedule(file); });
}

std::string encode_schedule(const Schedule& schedule) {
  ScheduleFile file{.mask = encode_mask(schedule.mask), .cell_tokens = schedule.cell_tokens, .programs = {}};
  for (const Program& program : schedule.programs) file.programs.push_back({program, std::nullopt});
  return encode_schedule_file(file);
}

void save_schedule(const Schedule& schedule, const std::filesystem::path& path) {
  write_file(path, encode_schedule(schedule));
}

}  // namespace ziggs
