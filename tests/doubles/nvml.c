// libnvidia-ml. Like the real one, it ignores CUDA_VISIBLE_DEVICES.
#include "double.h"

int nvmlInit_v2(void) {
    MAY_FAIL();
    return 0;
}

int nvmlSystemGetDriverVersion(char *text, unsigned length) { return snprintf(text, length, "%s", setting("DOUBLE_DRIVER", "550.54.15")), 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { return *version = driver_cuda(), 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = gpu_count(), 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *device) { return *device = index + 1, 0; }

int nvmlDeviceGetName(uintptr_t device, char *name, unsigned length) {
    int capability;
    return length >= 64 && gpu_at(device - 1, name, &capability) ? 0 : 2;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t device, int *major, int *minor) {
    char name[64];
    int capability;
    return gpu_at(device - 1, name, &capability) ? (*major = capability / 10, *minor = capability % 10, 0) : 2;
}
