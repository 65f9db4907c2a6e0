// Decode over a paged cache, and the selection of its pages.
#include "ziggs/decode.hpp"

#include <algorithm>
#include <utility>

#include "python/tuning.hpp"

namespace ziggs {
namespace {

/// Python has tokens before heads.
Tensor by_heads(const Call& call, const char* name, View view) {
  Tensor tensor = call.tensor(name, view, 3);
  std::swap(tensor.shape[1], tensor.shape[2]);
  std::swap(tensor.strides[1], tensor.strides[2]);
  return tensor;
}

/// fp8 comes as bytes.
PagedTensor paged(const Call& call, const char* name, View view, View like) {
  check_axes(name, view, 4);
  PagedTensor pages{call.checked_data(name, view), view.dtype() == dtype_of<uint8_t>};
  if (!pages.fp8 && view.dtype() != like.dtype()) {
    refuse(name, " is ", dtype_name(view.dtype()), ", but it must be ", dtype_name(like.dtype()), " or float8_e4m3fn.");
  }
  std::ranges::copy(view.shape(), pages.shape.begin());
  std::ranges::copy(view.strides(), pages.strides.begin());
  return pages;
}

Requests requests_of(const Call& call, View page_table, View lengths, MaybeView query_offsets) {
  check_axes("page_table", page_table, 2);
  const int64_t count = page_table.size(0);
  return {count, call.array<int32_t>("page_table", page_table, {count, page_table.size(1)}), page_table.size(1),
          call.array<int32_t>("lengths", lengths, {count}),
          call.array<int32_t>("query_offsets", query_offsets, {count + 1})};
}

DecodePlan plan_decode(const DecodeProblem& problem, int device, const std::filesystem::path& tuning) {
  return DecodePlan(problem, device, tuning);
}

void decode(View q, View k, View v, View page_table, View lengths, MaybeView query_offsets, MaybeView selection,
            MaybeView dense, std::optional<double> scale, double key_scale, double value_scale, View out,
            View log_sum_exp, MaybeView faults) {
  const Call call("q", q);
  DecodeArguments arguments{by_heads(call, "q", q), paged(call, "k", k, q), paged(call, "v", v, q),
                            requests_of(call, page_table, lengths, query_offsets), by_heads(call, "out", out)};
  const int64_t count = arguments.requests.count;
  if (selection) arguments.selection_width = selection->ndim() == 0 ? 0 : selection->size(selection->ndim() - 1);
  arguments.selection = call.array<int32_t>("selection", selection, {count, k.size(1), arguments.selection_width});
  if (selection && arguments.selection_width == 0) refuse("selection has no columns. Give it one, filled with -1.");
  arguments.dense = static_cast<const bool*>(call.data("dense", dense, bool_dtype, {count}));
  arguments.scale = scale;
  arguments.key_scale = static_cast<float>(key_scale);
  arguments.value_scale = static_cast<float>(value_scale);
  arguments.log_sum_exp = call.array<float>("log_sum_exp", log_sum_exp, {q.size(0), q.size(1)});
  arguments.faults = call.array<int32_t>("faults", faults, {count});
  const DecodeProblem problem{arguments.q.dtype, arguments.k.fp8, narrow(q.size(2)), narrow(v.size(3))};
  run_plan(kept_tuned_plan<plan_decode>(problem, call.device()), call, arguments);
}

void summarise_pages(View summaries, View k, View page_table, View lengths, std::optional<int64_t> new_tokens) {
  const Call call("k", k);
  const Tensor out = call.tensor("summaries", summaries);
  kept_plan<PageSelectionPlan>(out.dtype, call.device())
      .summarise({paged(call, "k", k, summaries), requests_of(call, page_table, lengths, {}), out, new_tokens},
                 call.stream());
}

void select_pages(View q, View summaries, View page_table, View lengths, MaybeView query_offsets, int64_t page,
                  int64_t top_k, std::optional<double> mass, int64_t sink_pages, int64_t local_pages,
                  std::optional<double> scale, View selection) {
  const Call call("q", q);
  PageSelectionArguments arguments{by_heads(call, "q", q),
                                   call.tensor("summaries", summaries),
                                   page,
                                   requests_of(call, page_table, lengths, query_offsets),
                                   top_k,
                                   mass,
                                   sink_pages,
                                   local_pages,
                                   scale};
  arguments.selection =
      call.array<int32_t>("selection", selection, {page_table.size(0), summaries.size(1), selection_width(arguments)});
  run_plan(kept_plan<PageSelectionPlan>(arguments.q.dtype, call.device()), call, arguments);
}

}  // namespace

ZIGGS_EXPORT(decode, decode)
ZIGGS_EXPORT(summarise_pages, summarise_pages)
ZIGGS_EXPORT(select_pages, select_pages)

}  // namespace ziggs
