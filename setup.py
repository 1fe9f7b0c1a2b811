"""Builds the Cython kernels. Everything else about the package is in pyproject.toml."""

import os
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

bounds_check = os.environ.get("HTERF_BOUNDS_CHECK") == "1"
stable_abi = not sysconfig.get_config_var("Py_GIL_DISABLED")

# No fused multiply-add and no fast-math: every processor must round alike.
if sys.platform == "win32":
    flags = ["/O2", "/fp:precise"]
else:
    flags = ["-O1", "-g1"] if bounds_check else ["-O3", "-g0"]
    flags += ["-ffp-contract=off", "-fno-trapping-math", "-fno-wrapv", "-Wno-psabi"]

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [source.as_posix()],
        include_dirs=["hterf/_kernels"],
        depends=[header.as_posix() for header in Path("hterf").rglob("*.h")],
        extra_compile_args=flags,
        define_macros=[("Py_LIMITED_API", "0x030E0000")] if stable_abi else [],
        py_limited_api=stable_abi,
    )
    for source in sorted(Path("hterf").rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/checked" if bounds_check else "build/cython",
        compiler_directives={
            "language_level": 3,
            "boundscheck": bounds_check,
            "initializedcheck": bounds_check,
            "show_performance_hints": not bounds_check,
            "wraparound": False,
            "cdivision": True,
            "freethreading_compatible": True,
        },
    ),
    options={
        "build_ext": {"parallel": os.cpu_count()},
        "bdist_wheel": {"py_limited_api": "cp314"} if stable_abi else {},
    },
)
