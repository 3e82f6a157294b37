"""docs/api.md is made from signatures and docstrings. `python tests/test_api.py` writes it again."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import minigrad as mg

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# API reference

Every public name, after `import minigrad as mg`. `help(mg.name)` adds shapes, details and an example.
Most ops are methods of `Tensor` too, as in `x.sum(axis=0)`; operators, comparisons and indexing follow NumPy.
A tensor also has `.shape` and `.dtype`, and `mg.distributed` has `rank` and `size`.
`python tests/test_api.py` makes this page from the docstrings.
"""
MODULES = "nn nn.init losses metrics optim random data callbacks export sklearn distributed backends testing"
#: The classes whose methods and properties are listed.
WITH_MEMBERS = "Tensor History Module Sequential Parameter Standardize Optimizer Mean Accuracy Encoder Callback"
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
    names = [name for name in getattr(module, "__all__", vars(module)) if name[0] != "_"]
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
        value = getattr(kind, name)
        hidden = name[0] == "_" or f"{kind.__name__}.{name}" in INTERNAL or getattr(mg, name, None) is value
        if not hidden and (inspect.isroutine(value) or isinstance(value, property)):
            yield "  " + line(f".{name}", value, skipped=inspect.isfunction(value))


def page():
    lines = [INTRODUCTION]
    for path in ["", *MODULES.split()]:
        module, prefix = (attrgetter(path)(mg), f"mg.{path}") if path else (mg, "mg")
        lines += [f"## {prefix}", ""]
        for name in public_names(module):
            value = getattr(module, name)
            assert inspect.getdoc(value), f"{prefix}.{name} has no docstring"
            lines += [line(name, value), *(members(value) if name in WITH_MEMBERS.split() else ())]
        lines.append("")
    return "\n".join(lines)


def test_the_reference_is_up_to_date():
    assert PAGE.read_text(encoding="utf-8") == page(), "run: python tests/test_api.py"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
