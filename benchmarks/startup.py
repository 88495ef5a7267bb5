"""Time from the start of Python to the end of the first training step, cold and then warm."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

FIRST_STEPS = {
    # The real command, stopped where its first step ends.
    "demo": """
import os
from imperative.cli.main import main
from imperative.optimizer import Optimizer
Optimizer.clear_grad = lambda self: os._exit(0)
main(["demo"])
""",
    "ResNet-18": """
import os
import imperative as paddle
model = paddle.vision.models.resnet18()
optimizer = paddle.optimizer.Momentum(parameters=model.parameters())
images, labels = paddle.randn([8, 3, 224, 224]), paddle.arange(8)
paddle.nn.functional.cross_entropy(model(images), labels).backward()
optimizer.step()
os._exit(0)
""",
}


def timed(cache, *arguments):
    """Seconds, and how many kernels were compiled."""
    started = time.perf_counter()
    result = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | {"IMPERATIVE_CACHE_DIR": cache, "IMPERATIVE_SHOW_COMPILATION": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    return time.perf_counter() - started, result.stderr.count("compiling ")


if __name__ == "__main__":
    print("| | Empty cache, s | Kernels compiled | Warm cache, s |\n|---|---|---|---|")
    commands = {name: ("-c", source) for name, source in FIRST_STEPS.items()}
    for name, command in (commands | {"`warmup`": ("-m", "imperative", "warmup")}).items():
        with tempfile.TemporaryDirectory() as folder:
            cold, count = timed(folder, *command)
            warm = statistics.median(timed(folder, *command)[0] for _ in range(5))
        print(f"| {name} | {cold:.0f} | {count} | {warm:.1f} |", flush=True)
