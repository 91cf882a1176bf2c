"""Small reservoirs and independent answers that several test files use."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrc as rc

KEY = jax.random.key(0)


class Echo(rc.Reservoir):
    """Its features are its inputs times a gain, which turns any matrix into states."""

    gain: jax.Array = rc.parameter(1.0)

    def init(self):
        return ()

    def advance(self, state, inputs):
        return state, self.gain * inputs


class Toy(rc.Reservoir):
    """Parameters with no dynamics, for searches whose answers are known."""

    x: jax.Array = rc.parameter(0.5)
    y: jax.Array = rc.parameter(0.5)
    v: jax.Array = rc.parameter((0.0, 0.0, 0.0), ndim=1)

    def init(self):
        return ()

    def advance(self, state, inputs):
        return state, inputs


class TanhNode(rc.DelayReservoir):
    feedback: jax.Array = rc.parameter(0.8)

    def field(self, state, delayed, drive):
        return self.feedback * jnp.tanh(delayed + drive) - state


class Relaxation(rc.ODEReservoir):
    rates: jax.Array = rc.parameter((0.5, 1.0, 3.0), ndim=1)

    def init(self):
        return jnp.zeros_like(self.rates)

    def field(self, state, drive):
        return drive[0] - self.rates * state


def register(inputs, taps):
    """A shift register: column k is the input k steps ago."""
    return np.stack([np.pad(inputs, (k, 0))[: len(inputs)] for k in range(taps)], axis=1)


def ridge_regression(states, targets, ridge):
    """Weights and an unpenalised bias, by NumPy's least squares on the augmented system."""
    states, targets = np.asarray(states, float), np.asarray(targets, float)
    count = states.shape[1]
    left = np.vstack([states - states.mean(0), np.sqrt(ridge) * np.eye(count)])
    right = np.concatenate([targets - targets.mean(0), np.zeros((count, *targets.shape[1:]))])
    weights = np.linalg.lstsq(left, right)[0]
    return weights, targets.mean(0) - states.mean(0) @ weights


def delay_loop(slope, start, drives, node_time, delay, substeps):
    """Plain RK4 for a delay of a whole number of steps. Returns the state after each drive."""
    h = node_time / substeps
    lag = round(delay / h)
    assert abs(lag * h - delay) < 1e-9
    past, z, ends = [(start, start, start)] * lag, start, []
    for drive in drives:
        for _ in range(substeps):
            early, middle, late = past[-lag]
            k1 = slope(z, early, drive)
            k2 = slope(z + h / 2 * k1, middle, drive)
            k3 = slope(z + h / 2 * k2, middle, drive)
            k4 = slope(z + h * k3, late, drive)
            after = z + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            past.append((z, (z + after) / 2 + h / 8 * (k1 - k4), after))
            z = after
        ends.append(z)
    return np.array(ends)


def small_narma():
    return rc.tasks.narma10(key=KEY, washout=50, train=400, validation=100, test=150)
