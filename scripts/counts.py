#!/usr/bin/env python3
"""Counts the instructions for each packet and each exchange under qemu-user.

The tools are those of scripts/boards. docs/internals/performance.md has the method.
"""

import argparse
import os
import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "benches/counts"
OUT = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
BASELINE = SOURCES / "baseline.tsv"
# A second copy, checksum or encryption of a full packet adds at least twice as much to its part.
MARGIN = 0.2
# A short call into the C library may come or go with the compiler's inlining.
SLACK = 40

# For each stretch of work, the instructions of each function for one packet or exchange.
Counts = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Architecture:
    target: str
    gcc: str
    qemu: str
    write_call: int


@dataclass(frozen=True)
class Processor:
    architecture: Architecture
    model: str
    hides_crypto: bool = False


X86_64 = Architecture("x86_64-unknown-linux-gnu", "x86_64-linux-gnu", "qemu-x86_64", 1)
AARCH64 = Architecture("aarch64-unknown-linux-gnu", "aarch64-linux-gnu", "qemu-aarch64", 64)
ARMV7 = Architecture("armv7-unknown-linux-gnueabihf", "arm-linux-gnueabihf", "qemu-arm", 4)
PROCESSORS = {
    "x86-64": Processor(X86_64, "max"),
    "x86-64-no-aes": Processor(X86_64, "Nehalem"),
    "aarch64": Processor(AARCH64, "cortex-a53"),
    "aarch64-no-aes": Processor(AARCH64, "cortex-a53", hides_crypto=True),
    "armv7": Processor(ARMV7, "cortex-a7"),
}
GUARDED = PROCESSORS["aarch64"]


def output(*command: str | Path, stdin: str | None = None) -> str:
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def build(architecture: Architecture, folder: str, *flags: str) -> Path:
    target, gcc = architecture.target, f"{architecture.gcc}-gcc"
    name = target.replace("-", "_")
    settings = {f"CARGO_TARGET_{name.upper()}_LINKER": gcc, f"CC_{name}": gcc}
    if not Path(output("rustc", "--print", "target-libdir", "--target", target).strip()).is_dir():
        settings |= {"RUSTC_BOOTSTRAP": "1", "CARGO_UNSTABLE_BUILD_STD": "std,panic_abort"}
    command = ["cargo", "build", "--quiet", "--locked", "--target", target, "-p", "hip-counts"]
    subprocess.run([*command, *flags], cwd=ROOT, env=os.environ | settings, check=True)
    return OUT / target / folder / "hip-counts"


def build_as_released(architecture: Architecture) -> Path:
    return build(architecture, "counts", "--profile=counts")


def build_beside_tests(architecture: Architecture) -> Path:
    """Takes all but the data path from the build of `scripts/boards --tests`, which saves minutes."""
    # With these, cargo chooses the same features as for those tests.
    flags = ["-p", "hip-wire", "-p", "hip-crypto", "-p", "hip-esp", "--bins", "--examples"]
    for package in ["hip-counts", "hip-esp", "hip-tunnel"]:
        for setting in ["opt-level=3", "debug-assertions=false", "overflow-checks=false"]:
            flags.append(f"--config=profile.dev.package.{package}.{setting}")
    return build(architecture, "debug", *flags)


def shared_library(gcc: str, source: str, folder: Path, *flags: str) -> Path:
    library = folder / f"{source}.so"
    output(gcc, "-O2", "-shared", "-fPIC", *flags, "-o", library, SOURCES / f"qemu/{source}.c")
    return library


def emulate(processor: Processor, program: Path) -> str:
    architecture, folder = processor.architecture, program.parent
    # qemu 9 has dropped the first version of its plugin API. The calls that we use are the same.
    is_old = re.search(r"version [0-8]\.", output(architecture.qemu, "--version"))
    defines = [f"-DAPI_VERSION={1 if is_old else 2}", f"-DWRITE={architecture.write_call}"]
    plugin = shared_library("gcc", "plugin", folder, *defines)
    flags = ["-cpu", processor.model, "-L", f"/usr/{architecture.gcc}", "-plugin", str(plugin)]
    if processor.hides_crypto:
        preload = shared_library(f"{architecture.gcc}-gcc", "no-crypto", folder)
        flags += ["-E", f"LD_PRELOAD={preload}"]
    return output(architecture.qemu, *flags, program)


def count(processor: Processor, program: Path) -> Counts:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    units: Counter[str] = Counter()
    stretch: Counter[str] = Counter()
    for line in emulate(processor, program).splitlines():
        match line.split("\t"):
            case ["", instructions, function]:
                stretch[function] += int(instructions)
            case [name, number]:
                if name:
                    totals[name].update(stretch)
                    units[name] += int(number)
                stretch.clear()
    return {
        name: {function: total / units[name] for function, total in functions.items()}
        for name, functions in totals.items()
    }


def print_table(columns: dict[str, Counts]) -> None:
    print("| Work |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name in next(iter(columns.values())):
        cells = [f"{sum(counts[name].values()):,.0f}" for counts in columns.values()]
        print(f"| {name} |", " | ".join(cells), "|")


def print_profile(title: str, functions: dict[str, float]) -> None:
    total = sum(functions.values())
    lines = [
        f"{instructions:12,.0f}  {function or '(no symbol)'}\n"
        for function, instructions in sorted(functions.items(), key=lambda item: -item[1])
        if instructions >= total / 200
    ]
    print(f"{title}: {total:,.0f}\n" + output("c++filt", "--no-verbose", stdin="".join(lines)))


def report(names: list[str], has_profiles: bool) -> None:
    columns = {}
    for name in names:
        processor = PROCESSORS[name]
        columns[name] = count(processor, build_as_released(processor.architecture))
        for work, functions in columns[name].items() if has_profiles else []:
            print_profile(f"{name}: {work}", functions)
    print_table(columns)


def count_parts() -> Counter[str]:
    """A copy would vanish beside the cipher, so each part of the work is judged by itself."""
    parts: Counter[str] = Counter()
    for work, functions in count(GUARDED, build_beside_tests(GUARDED.architecture)).items():
        for function, instructions in functions.items():
            is_assembly = re.match("ring_core_|__ecp_nistz", function)
            part = "ring" if is_assembly else "Rust" if function else "C library"
            parts[f"{work}: {part}"] += round(instructions)
    return parts


def record() -> None:
    BASELINE.write_text("".join(f"{n}\t{part}\n" for part, n in sorted(count_parts().items())))


def check() -> None:
    lines = (line.split("\t") for line in BASELINE.read_text().splitlines())
    before, now = Counter({part: int(n) for n, part in lines}), count_parts()
    # A count that has fallen fails too, or the margin would grow unseen.
    changes = [
        f"{part}: {now[part]:,} instructions, and it was {before[part]:,}"
        for part in sorted(before | now)
        if abs(now[part] - before[part]) > max(before[part] * MARGIN, SLACK)
    ]
    if changes:
        sys.exit("\n".join([*changes, "If that is meant, run scripts/counts.py --record."]))
    print(f"{len(before)} instruction counts are within {MARGIN:.0%} of the baseline.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("processors", nargs="*", metavar="PROCESSOR", help=", ".join(PROCESSORS))
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--profile", action="store_true", help="also list the costliest functions")
    mode.add_argument("--check", action="store_true", help="compare aarch64 with the baseline")
    mode.add_argument("--record", action="store_true", help="write that baseline")
    arguments = parser.parse_args()
    for name in set(arguments.processors) - set(PROCESSORS):
        parser.error(f"{name} is none of {', '.join(PROCESSORS)}")
    if not (arguments.check or arguments.record):
        report(arguments.processors or list(PROCESSORS), arguments.profile)
    elif arguments.processors:
        parser.error("the baseline is for aarch64, so name no processor")
    elif arguments.check:
        check()
    else:
        record()


if __name__ == "__main__":
    main()
