#include "schedule/table.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "io/container.hpp"
#include "io/file.hpp"
#include "schedule/order.hpp"
#include "schedule/simulate.hpp"
#include "support/embedded.hpp"
#include "support/text.hpp"

namespace ziggs {
namespace {

constexpr Format table_format{.magic = "ZIGTABLE", .name = "table", .version = 1};
constexpr std::string_view orders_tag = "ORDS";

/// Raise it when the simulator or the meaning of an order changes. The model's figures are in the key already.
constexpr uint32_t model_version = 1;

std::string encode_order(const Order& order) {
  ByteWriter writer;
  for (const OrderedJob& job : order.jobs) {
    for (const uint32_t field : {job.bundle, job.consumer, job.start}) writer.put(field);
  }
  writer.put(order.users.size());
  for (const uint64_t users : order.users) writer.put(users);
  int64_t previous = 0;
  for (const uint32_t column : order.columns) {
    const int64_t value = column == no_column ? -1 : int64_t{column};
    writer.put_signed(value - std::exchange(previous, value));
  }
  return writer.bytes();
}

Order decode_order(std::string_view bytes, uint32_t jobs, size_t columns_per_load) {
  ByteReader reader(bytes);
  Order order;
  order.jobs.resize(jobs);
  for (OrderedJob& job : order.jobs) {
    for (uint32_t* field : {&job.bundle, &job.consumer, &job.start}) *field = reader.get(UINT32_MAX);
  }
  order.users.resize(reader.get_count());
  for (uint64_t& users : order.users) users = reader.get();
  uint32_t column = 0;
  while (order.columns.size() < order.users.size() * columns_per_load) {
    column += static_cast<uint32_t>(reader.get_signed());
    order.columns.push_back(column);
  }
  return order;
}

/// Stands for the fields of a recipe that decide whether it is legal.
uint64_t family(const Recipe& recipe) {
  const auto [engine, consumers, warps, rows, keys, slots, width] = recipe.kernel;
  const auto kind = static_cast<int>(engine);
  return digest(std::array{kind, consumers, warps, rows, keys, slots, width, recipe.unit, recipe.pooled_heads}).low;
}

Lineup decode_lineup(std::string_view bytes, std::span<const Recipe> recipes) {
  ByteReader reader(bytes);
  Lineup lineup{.nanoseconds = reader.get()};
  const auto known = std::ranges::find(recipes, reader.get(), family);
  if (known == recipes.end()) refuse("the lineup is for another kernel.");
  lineup.recipe = *known;
  lineup.recipe.group_jobs = static_cast<int>(reader.get(max_task_jobs - 1)) + 1;
  lineup.recipe.split_columns = static_cast<int>(reader.get(INT32_MAX));
  lineup.recipe.by_similarity = reader.get(1) != 0;
  while (!reader.at_end()) {
    std::vector<uint32_t>& seats = lineup.seating.emplace_back(reader.get_count());
    for (uint32_t row = 0; row < seats.size(); ++row) seats[row] = row + static_cast<uint32_t>(reader.get_signed());
  }
  return lineup;
}

}  // namespace

Digest OrderTable::key(const Demand& demand, const Costs& costs) {
  return digest(demand.users, digest(std::array{costs}, digest(std::array{model_version, demand.bundles})));
}

OrderTable OrderTable::decode(std::string_view bytes) {
  const Container container = unpack_container(table_format, bytes);
  if (container.sections.size() != 1 || container.sections.front().tag != orders_tag) {
    refuse("the table is damaged: it must have one section, of orders.");
  }
  OrderTable table;
  for (ByteReader reader(container.sections.front().bytes); !reader.at_end();) {
    const Digest key{reader.get(), reader.get()};
    table.keep_better(key, {reader.get(), reader.get(1) != 0, std::string(reader.get_string())});
  }
  return table;
}

std::string OrderTable::encode() const {
  ByteWriter writer;
  for (const auto& [key, entry] : entries_) {
    for (const uint64_t field : {key.high, key.low, entry.cycles, uint64_t{entry.greedy}}) writer.put(field);
    writer.put_string(entry.order);
  }
  return pack_container(table_format, {{std::string(orders_tag), writer.bytes()}});
}

void OrderTable::keep_better(const Digest& key, const Entry& entry) {
  const auto [place, added] = entries_.try_emplace(key, entry);
  if (!added && entry < place->second) place->second = entry;
}

void OrderTable::merge(const OrderTable& other) {
  for (const auto& [key, entry] : other.entries_) keep_better(key, entry);
}

void OrderTable::insert(const Digest& key, const TimedOrder& order) {
  keep_better(key, {static_cast<uint64_t>(order.cycles), !order.learned, encode_order(order.order)});
}

std::optional<TimedOrder> OrderTable::find(const Digest& key, const Demand& demand, const Costs& costs) const {
  const auto place = entries_.find(key);
  if (place == entries_.end()) return std::nullopt;
  const Entry& entry = place->second;
  TimedOrder found{.order = {}, .cycles = static_cast<int64_t>(entry.cycles), .learned = !entry.greedy};
  try {
    found.order = decode_order(entry.order, demand.bundles, costs.columns_per_load);
  } catch (const InputError&) {
    return std::nullopt;
  }
  if (!is_valid(found.order, demand, costs) || task_cycles(found.order, costs) != found.cycles) return std::nullopt;
  return found;
}

void OrderTable::insert(const Digest& key, const Lineup& lineup) {
  const Recipe& recipe = lineup.recipe;
  ByteWriter writer;
  writer.put(lineup.nanoseconds);
  writer.put(family(recipe));
  for (const int field : {recipe.group_jobs - 1, recipe.split_columns, recipe.by_similarity ? 1 : 0}) writer.put(field);
  for (const std::vector<uint32_t>& seats : lineup.seating) {
    writer.put(seats.size());
    for (int64_t row = 0; const uint32_t seat : seats) writer.put_signed(seat - row++);
  }
  keep_better(key, {lineup.nanoseconds, false, writer.bytes()});
}

std::optional<Lineup> OrderTable::find(const Digest& key, std::span<const Recipe> recipes) const {
  const auto place = entries_.find(key);
  if (place == entries_.end()) return std::nullopt;
  try {
    return decode_lineup(place->second.order, recipes);
  } catch (const InputError&) {
    return std::nullopt;
  }
}

OrderTable read_table(const std::filesystem::path& path) {
  const std::string bytes = read_file(path);
  return about_file(path, [&] { return OrderTable::decode(bytes); });
}

const OrderTable& shipped_table() {
  static const OrderTable table = [] {
    OrderTable all;
    for (const EmbeddedFile& file : table_files()) all.merge(OrderTable::decode(file.contents));
    return all;
  }();
  return table;
}

}  // namespace ziggs
