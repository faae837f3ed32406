"""What pyproject.toml cannot say: the C extension, and the two folders that install inside packages."""

from pathlib import Path

from setuptools import Extension, find_packages, setup

ROOTS = ["maskwire", "compiler_worker", "registry", "device_agent", "maskwire_cli"]

setup(
    packages=[
        *find_packages(include=[pattern for root in ROOTS for pattern in (root, f"{root}.*")]),
        "registry.migrations",
        "registry.migrations.versions",
        "maskwire_cli.examples",
    ],
    package_dir={"registry.migrations": "migrations", "maskwire_cli.examples": "examples"},
    ext_modules=[
        Extension(
            "maskwire._native",
            ["maskwire/_native.c"],
            depends=sorted(path.as_posix() for path in Path("maskwire").rglob("*.[ch]")),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=["-std=c99", "-O3", "-fno-strict-aliasing", "-fvisibility=hidden"],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
