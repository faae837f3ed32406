"""What pyproject.toml cannot say: the C extensions, and that `migrations/` installs inside `registry`."""

from setuptools import find_packages, setup

ROOTS = ["maskwire", "compiler_worker", "registry", "device_agent", "maskwire_cli"]

setup(
    packages=[
        *find_packages(include=[pattern for root in ROOTS for pattern in (root, f"{root}.*")]),
        "registry.migrations",
        "registry.migrations.versions",
    ],
    package_dir={"registry.migrations": "migrations"},
)
