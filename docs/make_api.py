"""Write docs/api.md from the signatures and docstrings: python docs/make_api.py"""

import dataclasses
import inspect
import re
from pathlib import Path

import equinox as eqx

import jaxrc as rc

SECTIONS = {
    "Reservoirs": """StuartLandau DelayReservoir MackeyGlass Ikeda LangKobayashi Ring Modal Network
        ESN NVAR ODEReservoir Series Parallel Shifted Detector Reservoir""",
    "Running and changing them": """run replace cover parameter lyapunov_exponent diagnose
        Failure DivergenceError""",
    "Tasks": "Task " + " ".join(f"tasks.{name}" for name in rc.tasks.__all__),
    "Training": """evaluate Scores fit Model Trainer fit_classifier Classifier nmse delta
        symbol_error_rate valid_time""",
    "Capacity and prediction": """ipc measure_ipc Capacity linear_memory autocorrelation
        CorrelatedInputError kernel_rank generalisation_rank task_weights TaskWeights choose_lags
        predict_nmse Prediction identify Surrogate""",
    "Search": "sweep optimise optimise_modes Interval Annealing Optimum",
    "Files": "read_recording Recording read_series virtual_nodes save load",
    "Plots": " ".join(f"plot.{name}" for name in rc.plot.__all__),
}
RESULTS = {"Capacity", "TaskWeights", "Surrogate", "Classifier", "Recording", "Optimum", "Scores"}


def signature(value):
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    hidden = {"self", *(field.name for field in fields if "bookkeeping" in field.metadata)}
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(value).parameters.values()
        if p.name not in hidden
    ]
    text = re.sub(r"<function (\w+) at \w+>", r"\1", str(inspect.Signature(parameters)))
    return re.sub(r"<[^>]*MISSING[^>]*>", "...", text)


def prose(value):
    """A docstring, with its argument lists as Markdown lists."""
    blocks = []
    for block in inspect.getdoc(value).split("\n\n"):
        if re.match(r"(Args|Attributes|Raises):\n", block):
            title, *entries = re.split(r"\n {4}(?=\S)", block)
            items = (re.sub(r"^(\w+):", r"- `\1`:", " ".join(e.split())) for e in entries)
            block = "\n".join([title.replace("Args", "Arguments"), "", *items])
        blocks.append(block)
    return "\n\n".join(blocks)


def members(kind):
    for name, member in vars(kind).items():
        function = getattr(member, "fget", None) or getattr(member, "method", member)
        function = getattr(kind, name) if isinstance(member, classmethod) else function
        if not name.startswith("_") and callable(function) and function.__doc__:
            call = "" if isinstance(member, property) else signature(function)
            yield f"**`.{name}{call}`** {prose(function)}"


def entry(name):
    value = rc
    for part in name.split("."):
        value = getattr(value, part)
    is_class = inspect.isclass(value)
    constructed = not is_class or (dataclasses.is_dataclass(value) and name not in RESULTS)
    call = [f"`rc.{name}{signature(value)}`"] if constructed else []
    inside = members(value) if is_class and issubclass(value, eqx.Module) else ()
    return "\n\n".join([f"### {name}", *call, prose(value), *inside])


def page():
    parts = ["# API reference", "Generated from the docstrings by `python docs/make_api.py`."]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *map(entry, names.split())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")
