// The kernels that run a program. pipeline/block.cuh has the roles of a thread block, pipeline/ring.cuh its barriers,
// and shape.h its shared-memory map. The operations differ only in their jobs.
#include "config.h"
#include "kernels/steps/copy.cuh"

#if ZIGGS_STEP == 0
#include "kernels/steps/attention.cuh"
#include "kernels/steps/merge.cuh"
using Job = ziggs::AttentionJob;
#elif ZIGGS_STEP == 1
#include "kernels/steps/sddmm.cuh"
using Job = ziggs::SddmmJob;
#elif ZIGGS_STEP == 2
#include "kernels/steps/merge.cuh"
#include "kernels/steps/spmm.cuh"
using Job = ziggs::SpmmJob;
#else
#include "kernels/steps/gradients.cuh"
#include "kernels/steps/merge.cuh"
using Job = ziggs::GradientJob;
#endif
#if ZIGGS_STEP == 3
#include "kernels/steps/notes.cuh"
#endif

extern "C" __global__ void __launch_bounds__(ziggs::shape.threads(), 1)
    run_program(const __grid_constant__ ziggs::ProgramParameters parameters) {
  ziggs::run_block<Job>(parameters);
}
