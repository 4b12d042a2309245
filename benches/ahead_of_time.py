"""Links a model into a C program, and compares its results and its time with the JIT's. The two take turns."""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import tenlift as tl


def jit_seconds(program: tl.Program, inputs: list[np.ndarray], outputs: list[np.ndarray], seconds: float) -> float:
    times, end = list[float](), time.perf_counter() + seconds
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        program.run_into(inputs, outputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(folder: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("inputs", nargs="+", help=".npz files, each with the inputs of one call")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=0.3, help="of each turn")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    tl.compile_to(args.model, folder)
    source = Path(__file__).with_suffix(".c").resolve()
    subprocess.run(["cc", "-O2", "-fopenmp", "-I.", source, "model.o", "-lm", "-o", "program"], cwd=folder, check=True)
    print(f"The program has {(folder / 'program').stat().st_size:,} bytes.")

    for path, threads in ((path, threads) for path in args.inputs for threads in args.threads):
        program, arrays, sizes = tl.load(args.model, threads), np.load(path), dict[str, int]()
        inputs = [arrays[port.name] for port in program.inputs]
        for position, (port, array) in enumerate(zip(program.inputs, inputs, strict=True)):
            array.tofile(folder / f"input{position}")
            sizes |= {name: size for name, size in zip(port.shape or (), array.shape, strict=True) if type(name) is str}
        outputs, command = program(*inputs), ["./program", *map(str, [threads, args.seconds, *sizes.values()])]
        rounds = []
        for _ in range(args.rounds):
            printed = subprocess.check_output(command, cwd=folder)
            rounds.append([*map(float, printed.split()), jit_seconds(program, inputs, outputs, args.seconds)])
        for position, output in enumerate(outputs):
            assert (folder / f"output{position}").read_bytes().startswith(output.tobytes()), "the results differ"
        first, later, jit = np.min(rounds, axis=0) * 1e3
        times = f"{later:.3f} ms, {later / jit:.3f} of the JIT's {jit:.3f}; the first call {first:.3f}"
        print(f"{Path(path).stem}, {threads} threads: {times}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
