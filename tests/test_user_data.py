"""Data as users hold it: in its own units, in data frames, with gaps, or of the wrong shape."""

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter1d

import jaxrc as rc
from jaxrc.cli.options import pairs
from tests.helpers import KEY, Echo

ESN = rc.ESN(20, key=KEY)
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["a", "b", "c"])
TARGETS = FRAME["a"] - 2 * FRAME["c"]
SEQUENCES, LABELS = [FRAME[n : n + 10] for n in range(0, 60, 10)], list("xyxyxy")
FITS = {
    "one": lambda: rc.fit(ESN, rc.Task(FRAME, TARGETS)),
    "many": lambda: rc.fit(ESN, [rc.Task(FRAME, TARGETS)]),
    "trainer": lambda: rc.Trainer(ESN).update(FRAME, TARGETS).fit(),
}


@pytest.mark.parametrize("way", FITS)
def test_a_model_knows_its_channels(way, tmp_path):
    rc.save(tmp_path / "model", FITS[way]())
    model = rc.load(tmp_path / "model")
    wanted = model.predict(FRAME.to_numpy())
    assert_allclose(model.predict(FRAME[["c", "a", "b"]]), wanted)
    assert_allclose(model.stream(FRAME[["c", "a", "b"]])[1], wanted)
    for use in model.predict, model.stream, lambda x: model.forecast(x, 1):
        with pytest.raises(ValueError, match=r"the 3 channel\(s\)"):
            use(np.ones((60, 2)))
        with pytest.raises(ValueError, match="must have the columns"):
            use(FRAME.rename(columns={"a": "z"}))


def test_later_sequences_and_chunks_are_matched_to_the_first():
    first, turned = rc.Task(FRAME, TARGETS), FRAME[["b", "c", "a"]]
    wanted = rc.fit(ESN, [first, first]).weights
    assert_allclose(rc.fit(ESN, [first, rc.Task(turned, TARGETS)]).weights, wanted)
    trainer = rc.Trainer(ESN).update(FRAME, TARGETS).restart()
    assert_allclose(trainer.update(turned, TARGETS).fit().weights, wanted)
    assert rc.nmse(turned, FRAME) == 0
    with pytest.raises(ValueError, match="3 channel"):
        trainer.update(np.ones((60, 2)), TARGETS)
    with pytest.raises(ValueError, match=r"sequence 1 .* 3 channel"):
        rc.fit(ESN, [first, rc.Task(np.ones((60, 2)), TARGETS)])


def test_a_classifier_knows_its_channels_and_is_differentiable():
    classifier, sequence = rc.fit_classifier(ESN, SEQUENCES, LABELS), SEQUENCES[0].to_numpy()
    assert_allclose(
        classifier.scores([SEQUENCES[0][["c", "b", "a"]]]), classifier.scores([sequence])
    )
    with pytest.raises(ValueError, match="3 channel"):
        classifier.predict(sequence)

    def score(x):
        return classifier.scores([x, sequence[:7]])[0, 1]

    wanted = (score(sequence + 1e-6) - score(sequence - 1e-6)) / 2e-6
    assert_allclose(jax.jit(jax.grad(score))(sequence).sum(), wanted, rtol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        ["a", np.nan, "b"],
        ["a", None, "b"],
        [1, np.nan, 2],
        pd.Series(["a", None, "b"], dtype="string"),
        np.ma.array([1, -9999, 2], mask=[0, 1, 0]),
    ],
)
def test_a_missing_label_is_refused(labels):
    with pytest.raises(ValueError, match=r"labels\[1\] is missing"):
        rc.fit_classifier(ESN, SEQUENCES[:3], labels)


def test_masked_values_are_refused_everywhere():
    clean, model = FRAME.to_numpy(), FITS["one"]()
    gappy = np.ma.masked_equal(np.where(np.arange(60)[:, None] == 7, -9999, clean), -9999)
    for use in (
        lambda: rc.Task(gappy, clean),
        lambda: rc.Task(clean, gappy),
        lambda: rc.Task(clean, clean).original(gappy),
        lambda: rc.tasks.from_series(gappy),
        lambda: rc.tasks.narma10_series(gappy[:, 0]),
        lambda: rc.Trainer(ESN).update(gappy, clean),
        lambda: rc.fit_classifier(ESN, [clean, gappy], [0, 1]),
        lambda: rc.fit_classifier(ESN, np.ma.stack([clean, gappy]), [0, 1]),
        lambda: rc.nmse(clean, gappy),
        lambda: rc.valid_time(gappy, clean),
        lambda: model.predict(gappy),
        lambda: model.stream(gappy),
        lambda: model.read(gappy),
    ):
        with pytest.raises(ValueError, match="is masked"):
            use()


def test_a_large_offset_costs_float32_nothing(tmp_path):
    wave, offset = np.sin(0.3 * np.arange(401)), 80e6
    series = offset + wave
    with jax.enable_x64(False):
        task = rc.Task(series[:-1], series[1:], washout=100, test=100)
        assert task.horizon == 1
        assert rc.evaluate(ESN, task).test < 1e-6
        assert eqx.filter_jit(rc.evaluate)(ESN, task).test < 1e-6
        rc.save(tmp_path / "model", rc.fit(ESN, task))
        trainer = rc.Trainer(ESN, washout=100).update(series[:200], series[1:201])
        trainer = trainer.update(series[200:400], series[201:])
        for model in rc.load(tmp_path / "model"), rc.fit(ESN, [task, task]), trainer.fit():
            assert rc.nmse(model.predict(task.inputs)[100:], task.targets[100:]) < 1e-6
            assert_allclose(model.forecast(series[:390], 11) - offset, wave[390:], atol=1e-2)
        assert_allclose(rc.nmse(series + 0.1, series), 0.01 / wave.var(), rtol=1e-4)
        assert_allclose(rc.delta(offset + 1.1 * wave, series), 0.1, rtol=1e-4)
        levels = [offset + np.full(9, level) for level in (-1, -0.9, -1.1, 1, 0.9, 1.1)]
        classifier = rc.fit_classifier(Echo(), levels, list("lllhhh"))
        assert classifier.predict(levels).tolist() == list("lllhhh")


def test_a_long_lead_is_found_or_left_unknown(rng):
    smooth = gaussian_filter1d(rng.normal(size=3000), 150)
    assert rc.Task(smooth[:-250], smooth[250:]).horizon == 250
    assert rc.Task(smooth[:300], smooth[250:550]).horizon is None
    for noise in 1e-3, 1e-2, 0.1, 0.3:
        noisy = smooth + noise * smooth.std() * rng.normal(size=3000)
        assert rc.Task(noisy[:-250], smooth[250:]).horizon in (250, None)
    assert rc.Task(smooth, np.tanh(smooth) + np.gradient(smooth)).horizon is None


def test_states_that_grow_without_bound_count_as_diverged(rng):
    inputs = rng.uniform(-1, 1, 300)
    task = rc.Task(inputs, np.roll(inputs, 2), washout=20, test=100)
    linear = rc.ESN(20, activation="identity", key=KEY)

    def error(radius):
        return rc.evaluate(rc.replace(linear, spectral_radius=radius), task).test

    stable, unstable = jax.jit(jax.vmap(error))(np.array([0.9, 1.5]))
    assert stable < 0.01
    assert np.isnan(unstable)
    for use in rc.evaluate, rc.fit:
        with pytest.raises(rc.DivergenceError, match="grow exponentially"):
            use(rc.replace(linear, spectral_radius=1.5), task)
    growth = 1.05 ** np.arange(300)
    assert rc.evaluate(Echo(), rc.Task(growth, 2 * growth)).train < 1e-12


def test_an_option_cannot_name_one_thing_twice():
    with pytest.raises(ValueError, match="'delay' twice"):
        pairs("--set", "NAME=VALUE", ["delay=1", "delay = 2"])
