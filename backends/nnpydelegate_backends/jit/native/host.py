"""What this machine offers: instruction sets and cores."""

import contextlib
import ctypes
import functools
import math
import os
import platform
from pathlib import Path

from nnpydelegate.backend import map_code
from nnpydelegate_backends.jit.target import TARGETS, Target

# void cpuid(leaf, subleaf, uint32 *out): push rbx; move the arguments to eax, ecx and r8; cpuid; store; pop rbx; ret
_CPUID = bytes.fromhex("53 89f8 89f1 4989d0 0fa2 418900 41895804 41894808 4189500c 5b c3")
_XGETBV = bytes.fromhex("31c9 0f01d0 c3")  # xor ecx, ecx; xgetbv; ret
_EAX, _EBX, _ECX, _EDX = range(4)
_OSXSAVE = 1 << 27
_SAVES_AVX, _SAVES_AVX512 = 0x06, 0xE6  # the registers that the kernel must keep between threads

# Under LLVM's names: the leaf, subleaf, register and bit of CPUID.
X86_FEATURES = {
    "fma": (1, 0, _ECX, 12),
    "f16c": (1, 0, _ECX, 29),
    "avx2": (7, 0, _EBX, 5),
    "bmi2": (7, 0, _EBX, 8),
    "avx512f": (7, 0, _EBX, 16),
    "avx512dq": (7, 0, _EBX, 17),
    "avx512bw": (7, 0, _EBX, 30),
    "avx512vl": (7, 0, _EBX, 31),
    "avx512vbmi": (7, 0, _ECX, 1),
    "avx512vnni": (7, 0, _ECX, 11),
    "avx512fp16": (7, 0, _EDX, 23),
    "avxvnni": (7, 1, _EAX, 4),
    "avx512bf16": (7, 1, _EAX, 5),
}
_HWCAP, _HWCAP2 = 16, 26
# The entry of Linux's auxiliary vector, and its bit.
ARM_FEATURES = {"fullfp16": (_HWCAP, 10), "dotprod": (_HWCAP, 20), "i8mm": (_HWCAP2, 13), "bf16": (_HWCAP2, 14)}


@functools.cache
def host_targets() -> list[Target]:
    """Those that this machine can run, best first."""
    architecture = platform.machine().replace("arm64", "aarch64") if ctypes.sizeof(ctypes.c_void_p) == 8 else None
    own = [target for target in TARGETS.values() if target.architecture == architecture]
    features = own and (_x86_features() if own[0].is_x86 else _arm_features())
    return [target for target in own if all(name in features for name in target.features)]


def _x86_features() -> set[str]:
    """From the CPU itself: /proc/cpuinfo describes another one under an emulator."""
    code = map_code(_CPUID + _XGETBV)

    def cpuid(leaf: int, subleaf: int = 0) -> list[int]:
        registers = (ctypes.c_uint32 * 4)()
        ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int, ctypes.c_void_p)(code.address)(leaf, subleaf, registers)
        return list(registers)

    if cpuid(0)[_EAX] < 7 or not cpuid(1)[_ECX] & _OSXSAVE:
        return set()
    saved = ctypes.CFUNCTYPE(ctypes.c_uint32)(code.address + len(_CPUID))()
    return {
        name
        for name, (leaf, subleaf, register, bit) in X86_FEATURES.items()
        if cpuid(leaf, subleaf)[register] >> bit & 1
        and not ~saved & (_SAVES_AVX512 if name.startswith("avx512") else _SAVES_AVX)
    }


def _arm_features() -> set[str]:
    if not (getauxval := getattr(ctypes.CDLL(None), "getauxval", None)):
        return {"neon"}
    return {"neon", *(name for name, (entry, bit) in ARM_FEATURES.items() if getauxval(entry) >> bit & 1)}


def usable_cores() -> int:
    """The cores that this process may run on, and has the CPU quota for."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min([allowed, *cpu_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))])))


def cpu_quotas(membership: Path, root: Path) -> list[float]:
    """In cores, of our control group and those above it. Inside a container only the root may be visible."""
    quotas = []
    with contextlib.suppress(OSError, ValueError):
        for line in membership.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1, or 2
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError, ValueError):  # no quota is "max", or -1
                    text = " ".join((root / controllers / folder / name).read_text() for name in files)
                    quota, period = map(int, text.split())
                    quotas += [quota / period] if quota > 0 else []
    return quotas
