"""The Stuart-Landau reservoir against the C++ loop: accuracy, speed, gradients and the command."""

import subprocess
import sys

import jax
import numpy as np
from timing import KEY, RIDGE, baseline, cold_and_warm, isolated, on_all_cores, seconds, show

import jaxrc as rc

OTHERS = [
    *({"delay": delay} for delay in (0.77, 40.27, 425.13, 4000.31)),
    *({"pump": 1.0}, {"pump": -0.1}, {"input_gain": 0.5, "delay": 333.33}, {"feedback": 0.9}),
    *({"phase": 2.0}, {"frequency": 1.0}, {"shear": 0.1, "phase": 0.3}),
    *({"clock": 2000}, {"nodes": 400, "delay": 425.2}),
]


def gradient(steps, phase):
    task = rc.tasks.narma10(key=KEY, train=steps - 8000)
    reservoir = rc.StuartLandau(key=KEY, phase=phase)
    error = jax.jit(lambda r: rc.evaluate(r, task, RIDGE).test)
    slope = jax.jit(jax.grad(error))
    return cold_and_warm(lambda: slope(reservoir))[1] / cold_and_warm(lambda: error(reservoir))[1]


def precision():
    def measure(seed):
        reservoir, task = rc.StuartLandau(key=jax.random.key(seed)), rc.tasks.narma10(key=KEY)
        capacity = rc.measure_ipc(reservoir, {1: 50, 2: 30, 3: 12}, key=KEY, ridge=8 * RIDGE)
        return [float(rc.evaluate(reservoir, task, RIDGE).test), float(capacity.total)]

    double = np.array([measure(seed) for seed in range(3)])
    with jax.enable_x64(False):
        return np.abs(np.array([measure(seed) for seed in range(3)]) / double - 1).max(axis=0)


def main():
    reservoir, inputs = rc.StuartLandau(key=KEY), rc.tasks.narma10(key=KEY).inputs

    def error(r):
        wanted = baseline(r, inputs[:150], 0.01)
        return np.abs(rc.run(r, inputs[:150]) - wanted).max(), wanted.mean()

    worst = max(np.divide(*error(rc.replace(reservoir, **values))) for values in OTHERS)
    show("largest state error", Table_S1=error(reservoir)[0], others_over_mean_intensity=worst)

    turning = rc.replace(reservoir, phase=0.3)
    paper = seconds(lambda: baseline(reservoir, inputs, 0.01))
    for label, r in ("one run", reservoir), ("one run, phase 0.3", turning):
        warm = cold_and_warm(lambda r=r: rc.run(r, inputs))[1]
        show(label, ours=warm, baseline_at_the_papers_step=paper, ratio=paper / warm)

    delays = np.arange(100, 996, 14.0)
    members = [rc.replace(turning, delay=delay) for delay in delays]
    theirs = cold_and_warm(
        lambda: on_all_cores(lambda r: baseline(r, inputs, 0.5)[-1], members), 2
    )[1]
    wanted = baseline(members[20], inputs, 0.01)[-1]

    def last_states():
        return rc.sweep(lambda r: rc.run(r, inputs)[-1], turning, {"delay": delays}, progress=False)

    for bits in 64, 32:
        with jax.enable_x64(bits == 64):
            cold, warm = cold_and_warm(last_states)
            show(
                f"64 delays, phase 0.3, float{bits}",
                cold=cold,
                warm=warm,
                baseline_at_our_step=theirs,
                ratio=theirs / warm,
                error=np.abs(last_states().values[20] - wanted).max(),
            )

    for phase in 0.0, 0.3:
        cost, memory = isolated(gradient, 40_000, phase)
        show(
            f"gradient, phase {phase}",
            evaluations=gradient(13_000, phase),
            at_40000_inputs=cost,
            GB=memory,
        )
    show(
        "float32, relative to float64", **dict(zip(("NMSE", "capacity"), precision(), strict=True))
    )
    command = [sys.executable, "-m", "jaxrc", "evaluate", "--json", f"--ridge={RIDGE}"]
    show(
        "jaxrc evaluate",
        median=np.median([seconds(lambda: subprocess.check_output(command)) for _ in range(3)]),
    )


if __name__ == "__main__":
    main()
