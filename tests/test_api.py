"""docs/api.md is made from signatures and docstrings. `python tests/test_api.py` writes it again."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import minigrad as mg

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

Every public name, after `import minigrad as mg`. `help(mg.name)` adds shapes and details, and often an example.
Ops that are methods of NumPy's arrays are methods of `Tensor` too, as in `x.sum(axis=0)`, but for `sort`.
Operators, comparisons and indexing follow NumPy. So do the constants `mg.pi`, `e`, `inf`, `nan` and `newaxis`; the
dtypes `mg.bool`, `int8` to `int64`, `uint8` to `uint64`, `float32` and `float64`; and `mg.finfo`, `iinfo`,
`isdtype` and `can_cast`. A tensor also has `.shape` and `.dtype`, and `mg.distributed` has `rank` and `size`.
`python tests/test_api.py` makes this page from the docstrings.
"""
MODULES = (
    "linalg nn nn.init losses metrics optim random data tabular callbacks export sklearn distributed backends testing"
)
#: The subjects of `mg` itself. A name goes under the one that lists it, or else its module or a package above that.
SUBJECTS = {
    "Tensors": "core operands creation eye seed",
    "Training and models": "training storage",
    "Gradients and transforms": "autodiff require",
    "Compiling": "staging compiler",
    "Arithmetic": "arithmetic abs",
    "Comparisons and logic": "logic equal not_equal less less_equal where",
    "Bits": "bitwise_and bitwise_or bitwise_xor invert bitwise_left_shift bitwise_right_shift",
    "Rounding and signs": "rounding",
    "Exponentials and special functions": "special exp expm1 log log1p log2 log10 logaddexp logsumexp",
    "Trigonometry": "trigonometry sin cos tanh",
    "Activations": "activations probabilities",
    "Reductions and running totals": "reductions",
    "Shapes": "shapes arranging pad",
    "Picking, sorting and searching": "gathering sorting slice_at",
    "Matrices and products": "matrices contractions matmul",
}
#: The classes whose methods and properties are listed.
WITH_MEMBERS = "Tensor History Module Sequential Parameter Standardize Optimizer Mean Accuracy Encoder Model Callback"
#: Members and arguments that serve the library itself.
INTERNAL = {
    "self",
    "team",
    "Tensor.value",
    "Tensor.inputs",
    "Parameter.value",
    "Parameter.store",
    "Standardize.measure",
}


def public_names(module):
    """Without `__all__`, what a module defines; `mg` and `mg.export` import only to pass on."""
    home = r"minigrad\..*" if hasattr(module, "__all__") or module in (mg, mg.export) else module.__name__
    names = dir(mg) if module is mg else getattr(module, "__all__", vars(module))
    names = {name for name in names if name[0] != "_"}
    return sorted(name for name in names if re.fullmatch(home, getattr(getattr(module, name), "__module__", "")))


def shown(parameter):
    default = parameter.default
    if callable(default) and default is not parameter.empty:
        return f"{parameter.name}={default.__name__}"
    return str(parameter.replace(annotation=parameter.empty))


def signature(value, skipped=0):
    if not callable(value) or value is mg.Tensor or (isinstance(value, type) and issubclass(value, Exception | dict)):
        return ""
    parameters = list(inspect.signature(value).parameters.values())[skipped:]
    parameters = [parameter for parameter in parameters if parameter.name not in INTERNAL]
    parts, kinds = list(map(shown, parameters)), [parameter.kind for parameter in parameters]
    if inspect.Parameter.KEYWORD_ONLY in kinds and inspect.Parameter.VAR_POSITIONAL not in kinds:
        parts.insert(kinds.index(inspect.Parameter.KEYWORD_ONLY), "*")
    return f"({', '.join(parts)})"


def line(name, value, skipped=0):
    summary = " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())
    return f"- `{name}{signature(value, skipped)}`" + (f": {summary}" if summary else "")


def members(kind):
    """What a class has of its own, or from a base that is not listed. Ops are listed as functions."""
    bases = [base for base in kind.__mro__ if base is kind or base.__name__ not in WITH_MEMBERS.split()]
    names = {name for base in bases if base.__module__.startswith("minigrad") for name in vars(base)}
    for name in sorted(names - {"config", "forward"}):
        value = getattr(kind, name, None)
        hidden = name[0] == "_" or f"{kind.__name__}.{name}" in INTERNAL or getattr(mg, name, None) is value
        if not hidden and (inspect.isroutine(value) or isinstance(value, property)):
            yield "  " + line(f".{name}", value, skipped=inspect.isfunction(value))


def subject_of(value):
    subjects = {key: title for title, keys in SUBJECTS.items() for key in keys.split()}
    keys = [value.__name__, *reversed(value.__module__.split("."))]
    return next((subjects[key] for key in keys if key in subjects), "Other")


def sections():
    """Each title, and the values under it by their names."""
    top = {name: getattr(mg, name) for name in public_names(mg)}
    for title in [*SUBJECTS, "Other"]:
        yield title, {name: value for name, value in top.items() if subject_of(value) == title}
    for path in MODULES.split():
        module = attrgetter(path)(mg)
        yield f"mg.{path}", {name: getattr(module, name) for name in public_names(module)}


def entries(values):
    """A value with several names is listed once, under its own."""
    for name, value in values.items():
        assert inspect.getdoc(value), f"{name} has no docstring"
        names = [other for other in values if values[other] is value]
        if name == (value.__name__ if len(names) > 1 and value.__name__ in names else names[0]):
            others = ", ".join(f"`{other}`" for other in names if other != name)
            yield line(name, value) + (f" Also {others}." if others else "")
            yield from members(value) if name in WITH_MEMBERS.split() else ()


def page():
    found = {title: values for title, values in sections() if values}
    links = [f"[{title}](#{re.sub('[.,]', '', title).lower().replace(' ', '-')})" for title in found]
    lines = [INTRODUCTION, " ·\n".join(links), ""]
    for title, values in found.items():
        lines += [f"## {title}", "", *entries(values), ""]
    return "\n".join(lines)


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python tests/test_api.py"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
