"""A plugin that compiles nothing: the real one, handed a damaged copy of every program."""

import os
import subprocess
from pathlib import Path

import pytest
import xla_plugins.xla_cpu_pjrt
from helpers import run_python

PLUGIN = Path(xla_plugins.xla_cpu_pjrt.__path__[0])

SOURCE = """
#include <dlfcn.h>
#include <cstdlib>
#include "pjrt_c_api.h"

static const PJRT_Api* real;

extern "C" const PJRT_Api* GetPjrtApi() {
  void* library = dlopen(std::getenv("REAL_PLUGIN"), RTLD_NOW);
  real = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  static PJRT_Api api = *real;
  api.PJRT_Client_Compile = [](PJRT_Client_Compile_Args* args) {
    PJRT_Program program = *args->program;
    program.code_size /= 2;
    args->program = &program;
    return real->PJRT_Client_Compile(args);
  };
  return &api;
}
"""


@pytest.fixture(scope="module")
def broken_compiler(tmp_path_factory):
    library = tmp_path_factory.mktemp("plugin") / "broken.so"
    command = [os.environ.get("CXX", "c++"), "-shared", "-fPIC", "-xc++", "-", "-ldl"]
    command += ["-I", PLUGIN / "include", "-o", library]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return {"PJRT_LIBRARY_PATH": str(library), "REAL_PLUGIN": str(PLUGIN / "xla_cpu_pjrt.so")}


@pytest.mark.parametrize("plan_name", ["xla", "auto"])
def test_a_compile_error_is_raised_once_and_loses_nothing(plan_name, broken_compiler):
    code = """
        import torch, torch_xla
        x, errors = torch.zeros(20_000, dtype=torch.int64).to("xla"), []
        for _ in range(5):
            for _ in range(20):
                x.add_(2).sub_(1)
            try:
                torch_xla.sync()
                torch_xla.lazuli.wait_for_compiles()
            except RuntimeError as error:
                errors.append(str(error))
        assert x.tolist() == [100] * 20_000
        assert len(errors) == 1 and "LAZULI_PLAN=aten" in errors[0], errors
    """
    run_python(code, LAZULI_PLAN=plan_name, **broken_compiler)
