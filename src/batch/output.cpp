#include "batch/output.hpp"

#include <algorithm>

#include "io/file.hpp"
#include "io/kernel_file.hpp"
#include "mask/stored.hpp"
#include "report/json.hpp"
#include "report/text.hpp"
#include "support/names.hpp"

namespace ziggs {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view pending_extension = ".ziggs-orders";

/// Parses an output file if it exists. It is the user's decision to give up one that cannot be read.
template <class Parse>
auto read_existing(const fs::path& path, const Parse& parse) -> std::optional<decltype(parse(""))> {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return std::nullopt;
  const std::string bytes = read_file(path);
  try {
    return parse(bytes);
  } catch (const InputError& error) {
    refuse(path.string(), ": ", error.what(), " It was left as it is: move or delete it to have it made again.");
  }
}

/// Whether a record should be written: it differs from the one that is there, which has no better source.
bool replaces_record(const fs::path& path, const std::string& record) {
  const Source source = parse_tune_record(record).source;
  const auto replaces = [&](std::string_view old) { return old != record && source >= parse_tune_record(old).source; };
  return read_existing(path, replaces).value_or(true);
}

}  // namespace

bool is_output_file(const fs::path& path) {
  return path.extension() == schedule_extension || path.extension() == table_extension ||
         path.extension() == kernel_extension || path.string().ends_with(record_suffix);
}

std::string record_label(const Program& program) {
  return program.operation == Operation::attention ? program.gpu : concat(program.gpu, "_", name_of(program.operation));
}

const StoredProgram* find_program(const ScheduleFile& file, Operation operation, const std::string& gpu,
                                  const Problem& problem) {
  const auto found = std::ranges::find_if(file.programs, [&](const StoredProgram& stored) {
    return stored.program.operation == operation && stored.program.gpu == gpu && stored.program.problem == problem;
  });
  return found == file.programs.end() ? nullptr : &*found;
}

std::vector<std::string> OutputDirectory::Stored::warnings() const {
  if (dropped_tuned == 0) return {};
  return {concat("the mask has changed, so the schedule lost ", counted(dropped_tuned, "tuned program"), ".")};
}

OutputDirectory::OutputDirectory(fs::path root) : root_(std::move(root)) {
  std::error_code ignored;
  if (root_.empty() || (fs::exists(root_, ignored) && !fs::is_directory(root_, ignored))) {
    refuse("the output '", root_.string(), "' is not a directory.");
  }
  initial_table_ = read_existing(table_path(), OrderTable::decode);
}

fs::path OutputDirectory::schedule_path(const std::string& name) const {
  return root_ / concat(name, schedule_extension);
}

fs::path OutputDirectory::record_path(const std::string& name, const std::string& label) const {
  return root_ / concat(name, ".", label, record_suffix);
}

fs::path OutputDirectory::table_path() const { return root_ / concat("orders", table_extension); }

fs::path OutputDirectory::kernel_directory() {
  sweep_once(root_ / "kernels");
  return root_ / "kernels";
}

std::optional<ScheduleFile> OutputDirectory::read(const std::string& name) const {
  return read_existing(schedule_path(name), decode_schedule_file);
}

OutputDirectory::Stored OutputDirectory::store(const std::string& name, ScheduleFile incoming,
                                               const TuneRecords& records) {
  const fs::path path = schedule_path(name);
  sweep_once(path.parent_path());
  const FileLock lock(path);
  std::optional<ScheduleFile> old = read(name);
  const bool same_mask = old && old->mask == incoming.mask;

  Stored result;
  std::set<std::string> stale_records;
  if (same_mask) {
    for (const StoredProgram& stored : old->programs) {
      const auto rival = std::ranges::find(incoming.programs, place_of(stored), place_of);
      if (rival == incoming.programs.end()) {
        incoming.programs.push_back(stored);
      } else if (rival->program.source < stored.program.source) {
        *rival = stored;
        result.outranked = true;
      }
    }
  } else if (old) {
    for (const StoredProgram& stored : old->programs) {
      if (stored.program.source == Source::compiled) continue;
      ++result.dropped_tuned;
      stale_records.insert(record_label(stored.program));
    }
  }
  std::ranges::sort(incoming.programs, {}, place_of);

  // Every file is read before any is written. A record beside no schedule of this mask describes some other mask.
  TuneRecords new_records;
  for (const auto& [label, record] : records) {
    if (!same_mask || replaces_record(record_path(name, label), record)) new_records.emplace(label, record);
    stale_records.erase(label);
  }
  const bool new_schedule = old != incoming;
  if (new_schedule) write_file(path, encode_schedule_file(incoming));
  for (const auto& [label, record] : new_records) write_file(record_path(name, label), record);
  for (const std::string& label : stale_records) fs::remove(record_path(name, label));
  result.changed = new_schedule || !new_records.empty();
  return result;
}

OutputDirectory::Stored OutputDirectory::store(const std::string& name, const Mask& mask, int64_t cell_tokens,
                                               const Program& program, const std::string& record) {
  return store(name, {.mask = encode_mask(mask), .cell_tokens = cell_tokens, .programs = {{program, std::nullopt}}},
               {{record_label(program), record}});
}

void OutputDirectory::add_orders(const OrderTable& orders) {
  const std::string bytes = orders.encode();
  if (!fs::exists(table_path())) {
    const FileLock lock(table_path());
    if (!fs::exists(table_path())) return write_file(table_path(), bytes);
  }
  write_file(root_ / concat(".", digest(bytes).hex(), pending_extension), bytes);
}

void OutputDirectory::write_table() {
  sweep_once(root_);
  const FileLock lock(table_path());
  std::vector<fs::path> pending;
  for (const fs::path& path : fs::directory_iterator(root_)) {
    if (path.extension() == pending_extension) pending.push_back(path);
  }
  if (pending.empty() && fs::exists(table_path())) return;
  OrderTable table = read_existing(table_path(), OrderTable::decode).value_or(OrderTable());
  for (const fs::path& path : pending) table.merge(read_table(path));
  const std::string bytes = table.encode();
  if (!fs::exists(table_path()) || bytes != read_file(table_path())) write_file(table_path(), bytes);
  for (const fs::path& path : pending) fs::remove(path);
}

void OutputDirectory::sweep_once(const fs::path& directory) {
  const std::lock_guard lock(swept_mutex_);
  if (swept_.insert(directory).second) remove_abandoned_files(directory);
}

}  // namespace ziggs
