"""Time batch-1 inference beside Paddle's predictor and onnxruntime, and print a Markdown table.

MODELS has a folder for each model, with the model.json or model.pdmodel and the model.pdiparams
that Paddle exported. PYTHON has paddlepaddle installed. Paddle's time is the best of its three
configurations, and onnxruntime runs what `imperative convert` writes. Each has its own process.
"""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PADDLES = "default", "oneDNN", "no oneDNN"
IMAGE_SIZE, LENGTH = 224, 32  # for open sizes
MARGIN = 1.3


def predictor(inference, folder, threads, engine):
    """The same script for both frameworks, from arrays to arrays."""
    program = next(x for x in (folder / "model.json", folder / "model.pdmodel") if x.exists())
    config = inference.Config(str(program), str(folder / "model.pdiparams"))
    config.set_cpu_math_library_num_threads(threads)
    config.disable_glog_info()
    if engine in PADDLES[1:]:
        config.enable_mkldnn() if engine == "oneDNN" else config.disable_mkldnn()
    model = inference.create_predictor(config)
    inputs = {name: model.get_input_handle(name) for name in model.get_input_names()}
    outputs = [model.get_output_handle(name) for name in model.get_output_names()]

    def predict(feed):
        for name, handle in inputs.items():
            handle.copy_from_cpu(feed[name])
        model.run()
        return [handle.copy_to_cpu() for handle in outputs]

    return predict


def load(engine, folder, scratch, threads):
    if engine in PADDLES:
        from paddle import inference

        return predictor(inference, folder, threads, engine)
    from imperative import inference

    if engine == "imperative":
        return predictor(inference, folder, threads, engine)
    import onnxruntime

    from imperative.cli.convert import convert

    convert(folder, scratch / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(scratch / "model.onnx", options)
    return lambda feed: session.run(None, feed)


def serve(engine, scratch, threads):
    """Each line that it reads is a folder to load, or a number of seconds to run for."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Paddle prints
    for request in map(json.loads, sys.stdin):
        if isinstance(request, str):
            predict, times = load(engine, Path(request), scratch, threads), [0]
            feed = dict(np.load(scratch / "feed.npz"))
            predict(feed)
            np.savez(scratch / engine, *predict(feed))
        else:
            times = []
            while len(times) < 2 or sum(times) < request:
                start = time.perf_counter()
                predict(feed)
                times.append(time.perf_counter() - start)
        print(1000 * statistics.median_low(times), file=answers, flush=True)


class Engine:
    """A process that serves. If a model kills it, the next one starts another.

    It is stopped between its turns, since its idle threads would spin during the others'.
    """

    def __init__(self, name, python, scratch, threads):
        self._command = [python, __file__, "--serve", name, str(scratch), str(threads)]
        self._settings = os.environ | {"OMP_NUM_THREADS": str(threads), "IMPERATIVE_DEVICE": "cpu"}
        self._process = None

    def ask(self, request):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = self._process or subprocess.Popen(
            self._command, env=self._settings, text=True, **pipes
        )
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self._process.stdin, flush=True)

    def answer(self):
        """In ms, or None if it failed."""
        if line := self._process.stdout.readline():
            self._process.send_signal(signal.SIGSTOP)
            return float(line)
        return self.close()

    def close(self):
        if self._process:
            self._process.send_signal(signal.SIGCONT)
            self._process.communicate()
        self._process = None


def made_up(folder):
    from imperative import inference

    model, feed = inference.create_predictor(inference.Config(folder)), {}
    random = np.random.default_rng(0)
    for name in model.get_input_names():
        handle = model.get_input_handle(name)
        size = IMAGE_SIZE if len(handle.shape()) == 4 else LENGTH
        shape = [n if n > 0 else size if axis else 1 for axis, n in enumerate(handle.shape())]
        dtype = handle.type().name.lower()
        values = random.integers(1, 16, shape) if "int" in dtype else random.random(shape) + 0.1
        feed[name] = values.astype(dtype)
    return feed


def race(engines, folder, rounds, seconds):
    """The median run of the fastest round, for each engine that can run the model.

    Paddle's configurations drop out once they are well behind its best.
    """
    for engine in engines.values():
        engine.ask(str(folder))
    times = {name: [] for name, engine in engines.items() if engine.answer() is not None}
    for _ in range(rounds):
        for name, own in times.items():
            engines[name].ask(seconds)
            own.append(engines[name].answer())
        times = {name: own for name, own in times.items() if None not in own}
        fastest = {name: min(times[name]) for name in PADDLES if name in times}
        for name in [x for x, ms in fastest.items() if ms > MARGIN * min(fastest.values())]:
            del times[name]
    return {name: min(own) for name, own in times.items()}


def difference(scratch, rival):
    """From Paddle's results, as a share of the largest of each."""
    ours, theirs = (np.load(scratch / f"{name}.npz").values() for name in ("imperative", rival))
    return max(
        np.abs(x - y).max(initial=0) / (np.abs(y).max(initial=0) or 1)
        if x.size == y.size
        else np.inf
        for x, y in zip(ours, theirs, strict=True)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, metavar="MODELS")
    parser.add_argument("python", metavar="PYTHON")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.06, help="of runs in each turn")
    options = parser.parse_args()
    folders = sorted(x.parent for x in options.models.glob("*/model.pdiparams"))
    pythons = {"imperative": sys.executable, "onnxruntime": sys.executable}
    pythons |= dict.fromkeys(PADDLES, options.python)
    ratios = {"Paddle": [], "onnxruntime": []}
    print("| Model | Input | Ours, ms | Paddle | Its best | onnxruntime | Difference |")
    print("|---|---|---|---|---|---|---|")
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        engines = {
            name: stack.enter_context(contextlib.closing(Engine(name, x, scratch, options.threads)))
            for name, x in pythons.items()
        }
        for folder in (x for x in folders if x.name in (options.only or [x.name])):
            np.savez(scratch / "feed", **(feed := made_up(folder)))
            ms = race(engines, folder, options.rounds, options.seconds)
            best = min(ms.keys() & PADDLES, key=ms.get, default=None)
            if best is None or "imperative" not in ms:
                print(f"| {folder.name} | only {', '.join(ms)} ran | | | | | |")
                continue
            ours, onnx = ms["imperative"], ms.get("onnxruntime")
            ratios["Paddle"].append(ms[best] / ours)
            ratios["onnxruntime"] += [onnx / ours] if onnx else []
            shape = "x".join(map(str, max(feed.values(), key=np.size).shape))
            times = f"{ours:.2f} | {ms[best]:.2f} | {best} | {f'{onnx:.2f}' if onnx else 'failed'}"
            print(
                f"| {folder.name} | {shape} | {times} | {difference(scratch, best):.0e} |",
                flush=True,
            )
    for rival, values in ratios.items():
        if values:
            mean, wins = statistics.geometric_mean(values), sum(x > 1 for x in values)
            print(
                f"\n{rival}'s time over ours: {mean:.2f}, by geometric mean. "
                f"We are faster on {wins} of {len(values)} models."
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], Path(sys.argv[3]), int(sys.argv[4]))
    else:
        main()
