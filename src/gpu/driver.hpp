#pragma once

#include <cuda.h>

#include "gpu/library.hpp"

namespace ziggs {

/// The CUDA driver, loaded on first use, so that programs start on a machine without one.
struct Driver {
  SharedLibrary library{{"libcuda.so.1"}, "Running kernels needs an NVIDIA driver."};

  ZIGGS_IMPORT(cuCtxGetCurrent);
  ZIGGS_IMPORT(cuCtxGetDevice);
  ZIGGS_IMPORT(cuCtxPopCurrent);
  ZIGGS_IMPORT(cuCtxPushCurrent);
  ZIGGS_IMPORT(cuCtxSynchronize);
  ZIGGS_IMPORT(cuDeviceGet);
  ZIGGS_IMPORT(cuDeviceGetAttribute);
  ZIGGS_IMPORT(cuDeviceGetName);
  ZIGGS_IMPORT(cuDeviceGetPCIBusId);
  ZIGGS_IMPORT(cuDevicePrimaryCtxRetain);
  ZIGGS_IMPORT(cuEventCreate);
  ZIGGS_IMPORT(cuEventDestroy);
  ZIGGS_IMPORT(cuEventElapsedTime);
  ZIGGS_IMPORT(cuEventRecord);
  ZIGGS_IMPORT(cuFuncSetAttribute);
  ZIGGS_IMPORT(cuGetErrorString);
  ZIGGS_IMPORT(cuInit);
  ZIGGS_IMPORT(cuLaunchKernelEx);
  ZIGGS_IMPORT(cuMemAlloc);
  ZIGGS_IMPORT(cuMemFree);
  ZIGGS_IMPORT(cuMemcpy2DUnaligned);
  ZIGGS_IMPORT(cuMemcpyDtoH);
  ZIGGS_IMPORT(cuMemcpyHtoD);
  ZIGGS_IMPORT(cuMemsetD8Async);
  ZIGGS_IMPORT(cuModuleGetFunction);
  ZIGGS_IMPORT(cuModuleLoadData);
  ZIGGS_IMPORT(cuStreamIsCapturing);
  ZIGGS_IMPORT(cuStreamSynchronize);
  ZIGGS_IMPORT(cuTensorMapEncodeTiled);
};

/// Throws Error if there is no driver, or no GPU.
const Driver& driver();

/// Throws Error, with `action` and the driver's reason, unless the call succeeded.
void check_cuda(CUresult result, const char* action);

}  // namespace ziggs
