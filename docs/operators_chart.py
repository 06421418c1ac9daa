"""Times differential operators against order and dimension, and draws images/operators.svg.

Run `python docs/operators_chart.py` on a quiet machine, with the `examples` extra. It prints the times too.
"""

import time
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

import numtensor as torch
from numtensor import func, nn

CHART = Path(__file__).parent / "images/operators.svg"
POINTS, WIDTH, SAMPLES = 256, 64, 8
ORDERS, DIMENSIONS = range(1, 11), [2**power for power in range(10)]
SECONDS_PER_TIMING, LONGEST_CALL = 0.3, 0.25  # a curve ends once a call takes longer


def network(dimensions):
    layers = nn.Sequential(nn.Linear(dimensions, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh())
    layers.append(nn.Linear(WIDTH, 1)).requires_grad_(False)
    return lambda point: layers(point)[0]


def nested_grad(f, order):
    return f if order == 0 else nested_grad(lambda point: func.grad(f)(point)[0], order - 1)


def nested_jvp(f, order):
    return f if order == 0 else nested_jvp(lambda point: func.jvp(f, (point,), (torch.ones(1),))[1], order - 1)


def taylor(f, order):
    return lambda point: func.partials(f, [(order,)])(point)[0]


# The label, the line's style, the operator at one point, and whether it is compiled.
BY_ORDER = [
    ("nested grad", "C3.-", nested_grad, False),
    ("nested jvp", "C1.-", nested_jvp, False),
    ("partials", "C0.-", taylor, False),
    ("partials, compiled", "C0.--", taylor, True),
]
BY_DIMENSION = [
    ("trace of hessian", "C3.-", lambda f, _: lambda point: func.hessian(f)(point).trace(), False),
    ("laplacian", "C0.-", lambda f, _: func.laplacian(f), False),
    ("laplacian, compiled", "C0.--", lambda f, _: func.laplacian(f), True),
    (f"laplacian, samples={SAMPLES}", "C2.-", lambda f, _: func.laplacian(f, samples=SAMPLES), False),
]


def best_seconds(call):
    call()  # which may compile
    times = []
    while sum(times) < SECONDS_PER_TIMING or len(times) < 2:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def plot(axes, curves, sizes, dimensions_at):
    for label, style, operator, is_compiled in curves:
        milliseconds = {}
        for size in sizes:
            dimensions = dimensions_at(size)
            batched = func.vmap(operator(network(dimensions), size), randomness="different")
            batched = torch.compile(batched, fullgraph=True) if is_compiled else batched
            milliseconds[size] = 1000 * best_seconds(partial(batched, torch.randn(POINTS, dimensions)))
            if milliseconds[size] > 1000 * LONGEST_CALL:
                break
        print(f"{label}:", ", ".join(f"{size}: {each:.3g} ms" for size, each in milliseconds.items()), flush=True)
        axes.plot(list(milliseconds), list(milliseconds.values()), style, label=label)
    axes.set(yscale="log", ylabel=f"milliseconds for {POINTS} points")
    axes.set_xticks(sizes, map(str, sizes))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(color="#e1e4e8")
    axes.legend(loc="upper left")


def main():
    torch.manual_seed(0)
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    by_order, by_dimension = figure.subplots(1, 2)
    by_order.set(title="A derivative by one coordinate", xlabel="order")
    plot(by_order, BY_ORDER, ORDERS, lambda order: 1)
    by_dimension.set(title="The Laplacian", xlabel="dimensions", xscale="log")
    plot(by_dimension, BY_DIMENSION, DIMENSIONS, lambda dimensions: dimensions)
    by_dimension.tick_params("x", which="minor", bottom=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "operators"}):
        figure.savefig(CHART, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
