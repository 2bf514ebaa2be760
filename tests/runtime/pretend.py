"""A driver library that reports one GPU and can do nothing else."""

import shutil
import subprocess

import pytest

DRIVER = """
#include <string.h>
int cuInit(int flags) { return %d; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Test GPU"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? %d : 0; return 0;
}
"""


def pretend_gpu(folder, major, status=0):
    """The environment in which a process finds it."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-o", folder / "libcuda.so.1", "-"]
    subprocess.run(compiler, input=DRIVER % (status, major), text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0"}
