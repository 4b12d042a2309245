#!/usr/bin/env python3
"""Run the tests of a tier that this x86-64 machine lacks, on an emulator. It shows results, never speed.

docs/tiers.md lists the Debian packages that this needs. A TENLIFT_ variable that is set overrides a check's own.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ARM = "aarch64-unknown-linux-gnu"


@dataclass
class Check:
    """Some of the tests in one test binary."""

    binary: str
    filters: str
    variables: dict[str, str] = field(default_factory=dict)


CHECKS = {
    "instructions": Check("backend", "instructions:: special_cases:: emitter_random:: loading::functions_reach"),
    "guard-pages": Check("backend", "operations:: nests::"),
    "accuracy": Check("backend", "accuracy::"),
    "networks": Check("suite", "tiers::networks pairs::"),
    "ops": Check("suite", "ops::differential", {"TENLIFT_ALL_DTYPES": "1"}),
    "schedules": Check("suite", "fusion::cases_match"),
    "programs": Check("suite", "random::small_programs", {"TENLIFT_RANDOM_SEEDS": "0..2000"}),
}


def output_of(*command: str | Path, folder: Path = ROOT, variables: dict[str, str] | None = None) -> str:
    environment = os.environ | (variables or {})
    return subprocess.run(command, cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout


def build(for_arm: bool) -> dict[str, str]:
    """The path of each test binary."""
    options = ["--test", "backend", "--test", "suite", "--no-run", "--message-format=json-render-diagnostics"]
    variables = {}
    if for_arm:
        options += ["--target", ARM]
        variables["CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER"] = "aarch64-linux-gnu-gcc"
        if not Path(output_of("rustc", "--print", "target-libdir", "--target", ARM).strip()).exists():
            print(f"The standard library for {ARM} is not installed, so it is built from rust-src.", file=sys.stderr)
            options.append("-Zbuild-std")
            variables["RUSTC_BOOTSTRAP"] = "1"
            # Some crates are built again whenever that variable changes, so this build keeps apart from the usual one.
            variables["CARGO_TARGET_DIR"] = os.environ.get("CARGO_TARGET_DIR", str(ROOT / "target/emulate"))
    messages = map(json.loads, output_of("cargo", "test", *options, variables=variables).splitlines())
    return {message["target"]["name"]: message["executable"] for message in messages if message.get("executable")}


def script(tier: str, checks: list[Check], binaries: dict[str, str], launcher: list[str]) -> str:
    """A shell command that runs every check, and fails if one does."""
    given = {name: value for name, value in os.environ.items() if name.startswith("TENLIFT_")}
    lines = ["status=0"]
    for check in checks:
        variables = {"TENLIFT_ISA": tier} | check.variables | given
        settings = [f"{name}={shlex.quote(value)}" for name, value in variables.items()]
        command = shlex.join([*launcher, binaries[check.binary], "--color=never", *check.filters.split()])
        lines.append(f"{' '.join(settings)} {command} || status=1")
    return "\n".join([*lines, "[ $status = 0 ]"])


def linux_kernel() -> Path:
    """Debian's kernel for virtual machines, which is fetched once."""
    kernel = ROOT / "target/emulate/vmlinuz"
    if not kernel.exists():
        package = re.findall(r"Depends: (\S+)", output_of("apt-cache", "depends", "linux-image-cloud-amd64"))[0]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            output_of("apt-get", "download", package, folder=folder)
            output_of("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)
            kernel.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(next(folder.rglob("vmlinuz*")), kernel)
    return kernel


def boot_disc(folder: Path, commands: str, binaries: list[str]) -> Path:
    """A CD that starts Linux and runs `commands`, with the binaries and the tests' files at their usual paths."""
    files, disc, image = folder / "files", folder / "disc", folder / "disc.iso"
    libraries = re.findall(r"/\S+(?= \()", output_of("ldd", *binaries))
    for path in {*binaries, *libraries, "/bin/busybox"}:
        (files / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, files / path[1:])
    shutil.copytree(ROOT / "tests", files / ROOT.relative_to("/") / "tests")
    start = "#!/bin/busybox sh\nbusybox mkdir -p /proc /tmp\nbusybox mount -t proc proc /proc\n"
    # Setting the terminal waits until what was written to it has been sent.
    end = '\necho "finished with $?"\nbusybox stty sane\nbusybox poweroff -f\n'
    (files / "init").write_text(start + commands + end)
    (files / "init").chmod(0o755)

    disc.mkdir()
    output_of("sh", "-c", "find . | busybox cpio -o -H newc >../disc/files", folder=files)
    for part in [str(linux_kernel()), "/usr/lib/ISOLINUX/isolinux.bin", "/usr/lib/syslinux/modules/bios/ldlinux.c32"]:
        shutil.copy(part, disc)
    # Linux is kept from features that no test needs, and from work that would slow the emulator.
    options = "console=ttyS0,115200 quiet clearcpuid=xsaves,xsavec,pku,fsrm mitigations=off cryptomgr.notests nokaslr"
    (disc / "isolinux.cfg").write_text(f"default vmlinuz initrd=files {options}\n")
    bootable = ["-b", "isolinux.bin", "-no-emul-boot", "-boot-info-table", "-boot-load-size", "4"]
    output_of("genisoimage", "-quiet", *bootable, "-o", image, disc)
    return image


def run_on_tiger_lake(commands: str, binaries: list[str]) -> bool:
    """Whether `commands` succeed. QEMU has no AVX-512, so this takes Bochs, which emulates a whole machine."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        reader, writer = os.pipe()
        machine = [
            "cpu: model=tigerlake, ips=200000000",
            "memory: guest=1024, host=1024",
            f"ata0-master: type=cdrom, status=inserted, path={boot_disc(folder, commands, binaries)}",
            "boot: cdrom",
            f"com1: enabled=1, mode=file, dev=/dev/fd/{writer}",
            "display_library: term",
            "speaker: enabled=0",
            "sound: driver=dummy",
            "log: log",
        ]
        (folder / "machine").write_text("\n".join(machine) + "\n")
        # Debian's Bochs starts in its debugger, which has to be told to go on.
        (folder / "debugger").write_text("continue\n")
        bochs = subprocess.Popen(
            ["bochs", "-q", "-f", "machine", "-rc", "debugger"],
            cwd=folder,
            env=os.environ | {"TERM": "vt100"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[writer],
        )
        os.close(writer)
        try:
            with open(reader, errors="replace") as console:
                for line in console:
                    print(line, end="", flush=True)
                    if line.startswith("finished with ") or "Kernel panic" in line:
                        return line.strip() == "finished with 0"
        finally:
            bochs.kill()
            bochs.wait()
        sys.exit(f"Bochs stopped before the tests ended:\n{(folder / 'log').read_text()[-2000:]}")


def main() -> int:
    # Being told to stop must also stop the emulator, and remove its files.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tier", choices=["avx512", "neon"])
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of {', '.join(CHECKS)} (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"no check is called {', '.join(sorted(unknown))}")
    checks = [CHECKS[name] for name in arguments.checks or CHECKS]
    binaries = build(for_arm=arguments.tier == "neon")
    if arguments.tier == "neon":
        qemu = ["qemu-aarch64", "-cpu", "max,pauth=off,sve=off", "-L", "/usr/aarch64-linux-gnu"]
        return subprocess.call(script("neon", checks, binaries, qemu), shell=True, cwd=ROOT / "tests")
    needed = [binaries[check.binary] for check in checks]
    return 0 if run_on_tiger_lake(script("avx512", checks, binaries, []), needed) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        sys.exit(f"{error}\ndocs/tiers.md lists what has to be installed.")
