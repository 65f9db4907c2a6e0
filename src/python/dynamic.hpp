// Python holds a dynamic mask as its tensor, and one number: its form, plus 4 if it is causal, plus 8 times its block.
#pragma once

#include "python/binding.hpp"
#include "ziggs/dynamic.hpp"

namespace ziggs {

/// `aligned` says that the position of the first query is known.
template <class Arguments>
void run_dynamic(const Call& call, View mask, int64_t code, const Problem& problem, const Arguments& arguments,
                 bool aligned);

}  // namespace ziggs
