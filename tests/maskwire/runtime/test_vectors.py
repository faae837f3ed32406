"""The runtime as others build it: with each kind of vector code, and with no C library."""

import platform
import re
import subprocess
from pathlib import Path

import pytest

import maskwire
from maskwire.exports.wasm import _FLAGS as WASM_FLAGS
from tests.support.servers.processes import find_program

pytestmark = pytest.mark.slow

RUNTIME = Path(maskwire.__file__).parent / "runtime"
DRIVER = Path(__file__).parent / "c" / "vectors.c"
FLAGS = ["-std=c99", "-O1", "-fno-strict-aliasing", "-I", RUNTIME]


def native_compiler():
    return find_program("cc", "A C compiler", [])


def arm_tools():
    """The compiler, and what runs its programs."""
    if platform.machine() in ("aarch64", "arm64"):
        return native_compiler(), []
    compiler = find_program("aarch64-linux-gnu-gcc", "The Arm cross-compiler", [])
    return compiler, [find_program("qemu-aarch64", "QEMU's user mode", [])]


def build(folder, compiler, *flags):
    """Returns the program and its assembly, so that a test can tell which instructions it has checked."""
    assembly, program = folder / "vectors.s", folder / "vectors"
    subprocess.run([compiler, *FLAGS, *flags, "-S", DRIVER, "-o", assembly], check=True)
    subprocess.run([compiler, *flags, assembly, "-o", program], check=True)
    return program, assembly.read_text()


def kinds_that_agree(*command):
    return subprocess.check_output(command, text=True).splitlines()


def test_portable_code(tmp_path):
    program, assembly = build(tmp_path, native_compiler(), "-DMW_PORTABLE")
    assert kinds_that_agree(program) == ["portable, chosen"]
    assert "%ymm" not in assembly


def test_neon(tmp_path):
    compiler, runner = arm_tools()
    program, assembly = build(tmp_path, compiler, *(["-static"] if runner else []))
    assert kinds_that_agree(*runner, program) == ["portable", "four lanes, chosen"]
    assert re.search(r"fmul\s+v\d+\.4s", assembly)


def test_webassembly_simd(tmp_path):
    clang, module, source = find_program("clang", "Clang", []), tmp_path / "vectors.wasm", tmp_path / "module.c"
    driver = DRIVER.read_text().replace('#include "maskwire.c"', f'#include "{RUNTIME.parent / "exports" / "wasm.c"}"')
    source.write_text(driver)
    subprocess.run([clang, *WASM_FLAGS, "-I", RUNTIME, source, "-o", module], check=True)
    script = """const module = new WebAssembly.Module(require("fs").readFileSync(process.argv[1]));
        console.log(String(new WebAssembly.Instance(module).exports.check_chosen_code()));"""
    assert kinds_that_agree(find_program("node", "Node.js", []), "-e", script, module) == ["0"]


if platform.machine() == "x86_64":

    def test_x86_code_is_chosen_by_what_the_processor_has(tmp_path):
        program, assembly = build(tmp_path, native_compiler())
        assert "%ymm" in assembly and "%zmm" in assembly
        flags = Path("/proc/cpuinfo").read_text().split()
        kinds = ["portable", *(kind for kind, flag in [("avx2", "avx2"), ("avx512", "avx512_vbmi2")] if flag in flags)]
        assert kinds_that_agree(program) == [*kinds[:-1], f"{kinds[-1]}, chosen"]
        qemu = find_program("qemu-x86_64", "QEMU's user mode", [])
        assert kinds_that_agree(qemu, "-cpu", "Nehalem", program) == ["portable, chosen"]
        assert kinds_that_agree(qemu, "-cpu", "Haswell", program) == ["portable", "avx2, chosen"]


@pytest.mark.parametrize("target", ["native", "arm"])
def test_the_runtime_is_freestanding_c99(tmp_path, target):
    compiler = native_compiler() if target == "native" else arm_tools()[0]
    flags = ["-std=c99", "-pedantic", "-ffreestanding", "-fno-stack-protector", "-O1", "-Wall", "-Wextra", "-Werror"]
    # Only the compiler's own headers can be found.
    headers = subprocess.check_output([compiler, "-print-file-name=include"], text=True).strip()
    flags += ["-nostdinc", "-isystem", headers]
    subprocess.run([compiler, *flags, "-c", RUNTIME / "maskwire.c", "-o", tmp_path / "runtime.o"], check=True)
    listing = subprocess.check_output([find_program("nm", "Binutils", []), "-P", tmp_path / "runtime.o"], text=True)
    symbols = [line.split()[:2] for line in listing.splitlines()]
    assert {name for name, kind in symbols if kind == "U"} <= {"memcpy", "memmove", "memset", "memcmp"}
    exported = [name for name, kind in symbols if kind.isupper() and kind != "U"]
    assert "mw_fill_mask" in exported
    assert all(name.startswith("mw_") for name in exported)
