/* The entry points of libcuda.so.1 that Triton calls. A launch goes to `on_launch`, which driver.py sets. */
#include "cuda.h"
#include "machine.h"

int capability, shared_limit;
int (*on_launch)(const CUlaunchConfig *config, u64 function, void **parameters);
char fault[200];
static u64 modules;

/* clang-format off */
#define OK(name, parameters, ...) CUresult name parameters { __VA_ARGS__; return CUDA_SUCCESS; }
OK(cuInit, (unsigned flags))
OK(cuDriverGetVersion, (int *v), *v = 13000)
OK(cuDeviceGet, (CUdevice *d, int i), *d = i)
OK(cuDeviceGetCount, (int *n), *n = 1)
OK(cuDevicePrimaryCtxRetain, (CUcontext *c, CUdevice d), *c = (CUcontext)1)
OK(cuCtxGetCurrent, (CUcontext *c), *c = (CUcontext)1)
OK(cuCtxSetCurrent, (CUcontext c))
OK(cuCtxGetDevice, (CUdevice *d), *d = 0)
OK(cuCtxGetLimit, (size_t *v, CUlimit l), *v = 0)
OK(cuCtxSetLimit, (CUlimit l, size_t v))
OK(cuStreamIsCapturing, (CUstream s, CUstreamCaptureStatus *v), *v = 0)
OK(cuGetErrorString, (CUresult e, const char **text), *text = fault)
OK(cuModuleLoadData, (CUmodule *m, const void *image), if (memcmp(image, "\177ELF", 4)) return 200; *m = (CUmodule)++modules)
OK(cuModuleUnload, (CUmodule m))
OK(cuModuleGetFunction, (CUfunction *f, CUmodule m, const char *name), *f = (CUfunction)m)
OK(cuFuncGetAttribute, (int *v, CUfunction_attribute a, CUfunction f), *v = a == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0)
OK(cuFuncSetAttribute, (CUfunction f, CUfunction_attribute a, int v))
OK(cuFuncSetCacheConfig, (CUfunction f, CUfunc_cache c))
OK(cuPointerGetAttribute, (void *v, CUpointer_attribute a, CUdeviceptr p), *(u64 *)v = p)
OK(cuDeviceGetAttribute, (int *v, CUdevice_attribute a, CUdevice d),
   *v = a == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? capability / 10
      : a == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? capability % 10
      : a == CU_DEVICE_ATTRIBUTE_WARP_SIZE ? 32 : shared_limit)
/* clang-format on */

CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **parameters, void **extra) {
  if (c->gridDimX >> 31 || c->gridDimY > 65535 || c->gridDimZ > 65535) {
    strcpy(fault, "grid too large");
    return CUDA_ERROR_INVALID_VALUE;
  }
  return on_launch(c, (u64)f, parameters);
}
