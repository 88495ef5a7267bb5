"""Two ranks across a network, as root on Linux: python benchmarks/network.py [WORKLOAD...]

It makes two network namespaces joined by a veth pair, each with a host name and a /dev/shm of its
own, so that MPI takes them for two machines and has only TCP between them. `tc` limits the link's
rate, and adds no delay. The ranks time their steps as in scaling.py. They also count the bytes that
cross the link, and compare their weights, from different seeds and data, after training.

It needs iproute2, unshare, and the mpiexec of MPICH beside this Python.
"""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

ADDRESSES, LINK = ("10.0.0.1", "10.0.0.2"), "link0"  # which exist only within the namespaces

# What mpiexec calls in place of ssh, with an option, an address and a command line.
LOGIN = """#!/bin/sh
host={prefix}-$2
shift 2
exec ip netns exec $host unshare --uts --ipc --mount \\
    sh -c "hostname $host && mount -t tmpfs tmpfs /dev/shm && exec $*"
"""


def run(command):
    subprocess.run(command.split(), check=True)


@contextlib.contextmanager
def two_hosts(prefix):
    hosts = [f"{prefix}-{address}" for address in ADDRESSES]
    with contextlib.ExitStack() as stack:
        for host in hosts:
            run(f"ip netns add {host}")
            stack.callback(run, f"ip netns delete {host}")
        run(f"ip -n {hosts[0]} link add {LINK} type veth peer name {LINK} netns {hosts[1]}")
        for host, address in zip(hosts, ADDRESSES, strict=True):
            run(f"ip -n {host} address add {address}/24 dev {LINK}")
            run(f"ip -n {host} link set {LINK} up")
            run(f"ip -n {host} link set lo up")
        yield hosts


def launch(options):
    prefix = f"imperative{os.getpid()}"
    with two_hosts(prefix) as hosts, tempfile.TemporaryDirectory() as folder:
        (login := Path(folder, "login")).write_text(LOGIN.format(prefix=prefix))
        login.chmod(0o700)
        mpiexec = [
            *("ip", "netns", "exec", hosts[0], Path(sys.executable).with_name("mpiexec")),
            *("-launcher", "ssh", "-launcher-exec", login, "-localhost", ADDRESSES[0]),
            *("-hosts", ",".join(ADDRESSES), "-n", "2"),
        ]
        settings = {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": LINK, "FI_PROVIDER": "tcp"}
        print("| Model | Gbit/s | Step, ms | Efficiency | Apart | MB sent a step | Model's MB |")
        print("|---" * 7 + "|", flush=True)
        for rate in options.rates:
            for host in hosts:
                shape = f"tbf rate {rate}gbit burst 256kb latency 50ms"
                run(f"tc -n {host} qdisc replace dev {LINK} root {shape}")
            counts = f"--rounds={options.rounds}", f"--steps={options.steps}"
            script = sys.executable, __file__, *options.workloads, *counts, f"--as-rank={rate}"
            subprocess.run([*mpiexec, *script], env=os.environ | settings, check=True)


def sent_bytes():
    return int(Path("/sys/class/net", LINK, "statistics/tx_bytes").read_text())


def measure(name, options):
    from scaling import MODELS, Imperative, dist, make_step, milliseconds, paddle, with_spread

    paddle.seed(dist.get_rank())
    _, apart = make_step(Imperative(), MODELS[name])
    model, together = make_step(Imperative(), MODELS[name], paddle.DataParallel)

    def checksum():
        return zlib.crc32(b"".join(p.numpy().tobytes() for p in model.parameters()))

    first, turns = checksum(), (None if dist.get_rank() else apart, apart, together)
    for step in turns:  # which compiles
        milliseconds(step, 1)
    start = sent_bytes()
    rounds = [[milliseconds(step, options.steps) for step in turns] for _ in range(options.rounds)]
    sent = (sent_bytes() - start) / (options.rounds * options.steps)
    dist.all_gather_object(ranks := [], (checksum(), sent))
    (sums, sents), size = zip(*ranks, strict=True), sum(4 * p.size for p in model.parameters())
    if sums[0] != sums[1] or sums[0] == first:
        raise RuntimeError(f"the weights' checksums went from {first} to {sums}")
    if min(sents) < size:
        raise RuntimeError(f"{min(sents):,.0f} bytes a step crossed the link, of {size:,}")
    if dist.get_rank() == 0:
        step_ms = statistics.median(ms for _, _, ms in rounds)
        efficiency, ceiling = (with_spread([ms[0] / ms[i] for ms in rounds]) for i in (2, 1))
        print(
            f"| {name} | {options.as_rank:g} | {step_ms:.0f} | {efficiency} | {ceiling} "
            f"| {max(sents) / 1e6:.2f} | {size / 1e6:.2f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["resnet20", "resnet18"])
    parser.add_argument("--rates", type=float, nargs="+", default=[1, 10], help="in Gbit/s")
    parser.add_argument("--rounds", type=int, default=15, choices=range(2, 1000), metavar="N")
    parser.add_argument("--steps", type=int, default=3, help="in each turn")
    parser.add_argument("--as-rank", type=float, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank is None:
        launch(options)
    else:
        for name in options.workloads:
            measure(name, options)


if __name__ == "__main__":
    main()
