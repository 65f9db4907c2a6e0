#include "tools/audit_command.hpp"

#include <algorithm>

#include "cpu/arguments.hpp"
#include "io/array.hpp"
#include "io/file.hpp"
#include "report/json.hpp"
#include "report/text.hpp"
#include "select/audit.hpp"
#include "tools/common/batch.hpp"
#include "tools/common/log.hpp"
#include "tools/common/selection.hpp"
#include "tune/card.hpp"
#include "tune/operations.hpp"

namespace ziggs {
namespace {

using Text = const std::string&;

struct AuditRequest {
  std::filesystem::path input;
  std::filesystem::path dropped;
  SelectionOptions options;
  bool on_cpu = false;
  bool json = false;
};

/// `bytes` gets the elements, and must outlive the tensor.
ConstTensor read_tensor(const ArrayFile& file, std::string_view name, std::vector<std::byte>& bytes) {
  constexpr std::array<std::string_view, 3> stored_names{"BF16", "F16", "F32"};
  const ArrayInfo* array = file.find(name);
  if (array == nullptr) refuse("it has no tensor named ", name, ". An audit reads q, k and v from one file.");
  const auto dtype = find_named<DataType>(stored_names, safetensors_dtype(array->type));
  if (!dtype) refuse(name, " holds ", array->type.name, ", but it must be bf16, fp16 or fp32.");
  Axes shape{};
  if (array->shape.size() != shape.size())
    refuse(name, " has the shape ", show(array->shape), ", but it must be [batch, heads, tokens, dim].");
  std::ranges::copy(array->shape, shape.begin());
  bytes = file.open(*array).read_all_bytes();
  return ConstTensor::contiguous(bytes.data(), *dtype, shape);
}

/// None for the CPU.
std::optional<std::string> choose_card(const AuditRequest& request) {
  if (request.on_cpu) return std::nullopt;
  try {
    return find_card().target.name;
  } catch (const Error& error) {
    log_warning(concat("auditing on the CPU, since ", error.what()));
    return std::nullopt;
  }
}

JsonFields audit_fields(const Audit& audit, Text device) {
  return {{"device", device},
          {"visible_blocks", audit.visible_blocks},
          {"kept_blocks", audit.kept_blocks},
          {"mean_mass", audit.mean_mass},
          {"worst_mass", audit.worst_mass},
          {"worst_item", audit.worst_query[0]},
          {"worst_head", audit.worst_query[1]},
          {"worst_query", audit.worst_query[2]},
          {"max_error", audit.max_error},
          {"relative_error", audit.relative_error},
          {"bf16_same_rows", audit.bf16.same_rows},
          {"bf16_overlap", audit.bf16.overlap},
          {"int8_same_rows", audit.int8.same_rows},
          {"int8_overlap", audit.int8.overlap}};
}

std::vector<Fact> audit_facts(const Audit& audit, const Axes& q_shape) {
  const auto percent = [](double share) { return format_number(100 * share) + "%"; };
  const auto stability = [&](const SelectionStability& lower) {
    return concat(percent(lower.same_rows), " of block rows stay the same, and the overlap is ",
                  percent(lower.overlap));
  };
  const auto [item, head, query] = audit.worst_query;
  return {
      {"queries", concat("batch ", q_shape[0], ", ", counted(q_shape[1], "head"), ", ", counted(q_shape[2], "token"))},
      {"blocks", concat(format_count(audit.kept_blocks), " kept of ", format_count(audit.visible_blocks))},
      {"mass", concat(percent(audit.mean_mass), " as a mean, and ", percent(audit.worst_mass), " at worst (item ", item,
                      ", head ", head, ", query ", query, ")")},
      {"error", concat(percent(audit.relative_error), " of the output's norm, and at most ",
                       format_number(audit.max_error), " in an element")},
      {"in bf16", stability(audit.bf16)},
      {"in int8", stability(audit.int8)}};
}

ExitStatus run_audit(const AuditRequest& request) {
  check_budget("--audit", request.options);
  std::array<std::vector<std::byte>, 3> bytes;
  AuditArguments arguments;
  const Axes shape = about_file(request.input, [&] {
    const auto file = open_arrays(request.input);
    arguments = {read_tensor(*file, "q", bytes[0]), read_tensor(*file, "k", bytes[1]),
                 read_tensor(*file, "v", bytes[2])};
    const SelectionGrid grid = audit_grid(arguments, request.options);
    check_tensor("k", arguments.k, arguments.k.shape, arguments.q.dtype);
    return grid.shape();
  });

  std::string dropped = npy_header("|b1", shape);
  if (!request.dropped.empty()) {
    const size_t header_bytes = dropped.size();
    dropped.resize(header_bytes + shape[0] * shape[1] * shape[2] * shape[3]);
    arguments.dropped = reinterpret_cast<bool*>(&dropped[header_bytes]);
  }
  const std::optional<std::string> card = choose_card(request);
  const Audit audit = card ? audit_on_card(arguments, request.options) : audit_on_cpu(arguments, request.options);

  const std::string name = request.input.string();
  if (request.json) {
    print_line(json_line(name, audit_fields(audit, card.value_or("cpu"))));
  } else {
    print_line(concat(name, ", on the ", card.value_or("CPU")));
    for (const Fact& fact : audit_facts(audit, arguments.q.shape)) print_line(fact_line(fact));
  }
  if (!request.dropped.empty()) {
    write_file(request.dropped, dropped);
    log_info(concat("wrote ", request.dropped.string()));
  }
  return ExitStatus::success;
}

}  // namespace

void define_audit(Command& command) {
  const auto request = std::make_shared<AuditRequest>();
  command.positional("FILE", "A .safetensors or .npz file with q, k and v, as [batch, heads, tokens, dim]",
                     request->input);
  add_selection_options(command, request->options);
  command.option("--query-offset", "N", "The key position of the first query, where the lengths differ",
                 [=](Text text) { request->options.query_offset = parse_integer<int64_t>(text, INT64_MIN); });
  command.option("--scale", "FACTOR", "Of the scores (default: one over the root of the head dim)",
                 [=](Text text) { request->options.scale = parse_positive(text); });
  command.option("--dropped", "FILE.npy", "Write which blocks were dropped", [=](Text text) {
    if (!has_extension(text, ".npy")) refuse("'", text, "' does not end in .npy.");
    request->dropped = text;
  });
  command.flag("--cpu", "Attend in float64 on the CPU, even if there is a card", [=] { request->on_cpu = true; });
  command.flag("--json", "Print one JSON object", [=] { request->json = true; });
  add_run_options(command);
  command.epilogue("Example:\n  ziggs-tune --audit layer.safetensors --keep 16 --causal --dropped dropped.npy");
  command.action([=] { return run_audit(*request); });
}

}  // namespace ziggs
