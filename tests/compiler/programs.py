"""Random programs, and a comparison of compiled with eager that ill-conditioning cannot upset.

Inputs are small integers, so many values are exact in whatever order they are computed. Only those meet ops with a
jump or a kink, NaN or infinity. The rest get a tolerance from running the program with its roundings disturbed.
"""

import math
import random
from dataclasses import dataclass, field

import numpy as np
from hypothesis import strategies as st

import minigrad as mg
from minigrad.autodiff.ops.windows import Slide, convolve, largest_in_windows
from minigrad.autodiff.variable import Variable
from minigrad.compiler.codegen import kernels, reductions
from minigrad.compiler.passes import fuse, long_sums, tiling
from minigrad.staging.trace import Trace
from tests.op_cases import compiled, trace

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65, 70)
MAX_ELEMENTS, MAX_VALUE = 12_000, 2048
NAMES = {"mg": mg, "Slide": Slide, "convolve": convolve, "largest_in_windows": largest_in_windows}

#: Exact at exact operands, and smooth.
LINEAR = [
    *["-{a}", "{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * {b} + {a}", "{a} * {a}", "2 * {a} - 1"],
    *["{a}.sum({axes})", "{a}.sum({axes})", "({a} * {b}).sum({axes})", "{a}.cumsum({axis})"],
    *["{a} @ {right}", "{a} @ {right}", "{left} @ {a}", "{right}.T @ {a}.T", "{a}.T @ {a}"],
    *["{a}.transpose({order})", "{a}.reshape({shape})", "mg.broadcast_to({a}, {wider})", "{a}[{key}]", "{a}[{key}]"],
    *["mg.concatenate([{a}, {joined}, {a}], {axis})", "mg.stack([{a}, -{a}], {axis})", "mg.pad({a}, {widths})"],
    *["{a}.astype('float32')", "{a}.astype('float64')", "mg.where({mask}, {a}, {b})"],
    *[
        "mg.stack([{shifted}], {axis})",
        "({a}.reshape({factors}) * 2).sum({axis})",
        "convolve({a}, {filters}, {slides})",
    ],
]
#: With a jump or a kink, so for exact operands only.
SHARP = [
    *["abs({a})", "mg.relu({a})", "mg.maximum({a}, {b})", "mg.minimum({a}, {b})", "mg.clip({a}, -1, 2)"],
    *["{a} < {b}", "{a} == {b}", "{a}.astype('bool')", "mg.where(abs({a}) < 99, {a}, 0).astype('int32')"],
    *["{a}.max({axes})", "{a}.min({axes})", "{a}.argmax({axis})", "{a}[{a}.argmin(0)]", "{a} // 2", "{a} % 3"],
    "largest_in_windows({a} * 1.0, {pools})",
]
#: Smooth, but rounded.
ROUNDED = [
    *["mg.tanh({a})", "mg.sigmoid({a})", "mg.exp({a} / 4)", "mg.sin({a})", "mg.log(1.5 + {a} * {a})", "{a} * 0.3"],
    *["{a} / (2 + {b} * {b})", "mg.sqrt(1 + {a} * {a})", "mg.softplus({a})", "{a}.mean({axes})", "{a}.var({axes})"],
    *["mg.softmax({a}, {axis})", "mg.log_softmax({a}, {axis})", "mg.logsumexp({a}, {axes})"],
]
#: Loops round another expression, {body}, in which the name {a} takes each of several values.
LOOPS = [
    "mg.scan(lambda _, {a}: (None, {body}), None, mg.stack([{a}, -{a}, 2 * {a}]), reverse={flag})[1][{place}]",
    "mg.scan(lambda {a}, _: (1 - {a}, {body}), {a}, length={steps}, reverse={flag})[1].sum(0)",
    "mg.scan(lambda total, {a}: (total + ({body}), None), {body}, mg.stack([{a}, 1 - {a}] * {steps}))[0]",
    "mg.scan(lambda last, {a}: (({body}) - last, last), {body}, mg.stack([-{a}, {a}]), reverse={flag})[0]",
    "mg.while_loop(lambda c: c[0] < {place}, lambda c: (c[0] + 1, -c[1], (lambda {a}: {body})(c[1]) - c[2]),"
    " (0, -{a}, -({body})), max_steps=50)[2]",
]
#: Assignments to the parameter {p}, many of which read what they overwrite. {q} has the same shape.
ASSIGNMENTS = [
    "old = {p}.value(); {p}.assign({q}); {q}.assign(old)",
    "{p}.assign({p}.T.reshape({p}.shape))",
    "{p}.assign({p}[::-1])",
    "{p}.assign(mg.concatenate([{p}[..., -1:], {p}[..., :-1]], -1))",
    "{p}.assign(mg.concatenate([{p}[1:], {q}[:1]]))",
    "{p}.assign({p} - {p}[:1])",
    "{p}.assign({p}.max(-1, keepdims=True) - {p})",
    "{q}.assign({p} + 1); {p}.assign(-{q})",
    "{p}.assign(mg.broadcast_to({p}.flatten()[-1], {p}.shape))",
]


@dataclass
class Program:
    """Lines of Python over named arrays. Names in p are parameters; those in x, arguments; those in c, constants."""

    arrays: dict = field(default_factory=dict)
    lines: list = field(default_factory=list)
    outputs: list = field(default_factory=list)

    def __repr__(self):
        inputs = [f"# {name}: {x.dtype}{list(x.shape)}" for name, x in self.arrays.items()]
        return "\n".join(["", *inputs, *self.lines, f"return {', '.join(self.outputs)}"])

    def instance(self, device="cpu"):
        """With fresh state: a function that gives the outputs and gradients, its arguments, and its parameters."""
        tensors = {name: _tensor(name, x, device) for name, x in self.arrays.items()}
        arguments = {name: x for name, x in tensors.items() if name[0] == "x"}
        parameters = [x for name, x in tensors.items() if name[0] == "p"]

        def function(*given):
            names = {**NAMES, **tensors, **dict(zip(arguments, given, strict=True))}
            exec("\n".join(self.lines), names)
            outputs = [names[name] for name in self.outputs]
            weighted = [y * (np.arange(y.size) % 5 - 1).reshape(y.shape) for y in outputs if y.requires_grad]
            if weighted:
                sum(y.sum() for y in weighted).backward()
            outputs += [p.grad for p in parameters if p.grad is not None]
            for p in parameters:
                p.grad = None
            return outputs

        return function, list(arguments.values()), parameters


def _tensor(name, array, device="cpu"):
    return mg.tensor(array, requires_grad=name[0] == "p", device=device)


class _Writer:
    """Writes a program a line at a time, and runs each line to learn its shape. As a mapping, it fills templates."""

    def __init__(self, seed, finite, loops, images):
        self.loops, self.images = loops, images
        self.random, self.numbers, self.finite = random.Random(seed), np.random.default_rng(seed), finite
        self.program, self.names, self.rounded = Program(), dict(NAMES), set()
        self.dtype = self.random.choice(["float32", "float32", "float64"])
        self.values = [self.new_input(self.new_shape(), "p")]

    def size(self):
        return self.random.choice(SIZES) if self.random.random() < 0.99 else 0

    def new_shape(self):
        rank = self.random.choice([3, 4] if self.images else [0, 1, 1, 2, 2, 2, 2, 3, 3, 4])
        while math.prod(shape := [self.size() for _ in range(rank)]) > MAX_ELEMENTS // 2:
            pass
        return shape

    def new_input(self, shape, kind=None):
        if math.prod(shape) > MAX_ELEMENTS:
            raise ValueError("too large")
        kind = kind or self.random.choice("ppxxc")
        others = ["float32", "float64"] + ([] if kind == "p" else ["int32", "int64", "bool"])
        dtype = self.dtype if self.random.random() < 0.8 else self.random.choice(others)
        array = self.numbers.integers(-3, 4, shape).astype(dtype)
        if not self.finite and array.dtype.kind == "f" and array.size:
            count = self.random.choice([0, 1, 3])
            array.flat[self.numbers.integers(array.size, size=count)] = self.numbers.choice([np.nan, np.inf, -np.inf])
        name = f"{kind}{len(self.program.arrays)}"
        self.program.arrays[name], self.names[name] = array, _tensor(name, array)
        return name

    def like(self, shape):
        """An earlier value of this shape, or a new input."""
        earlier = [name for name in self.values if self.names[name].shape == tuple(shape)]
        return self.random.choice(earlier) if earlier and self.random.random() < 0.7 else self.new_input(shape)

    def __getitem__(self, name):
        if name not in self.chosen:
            self.chosen[name] = self.choose(name, list(self.names[self.chosen["a"]].shape))
        return self.chosen[name]

    def choose(self, name, shape):
        pick, rank = self.random, len(shape)
        match name:
            case "b":
                partner = [pick.choice([n, n, n, 1]) if n != 1 else pick.choice([1, self.size()]) for n in shape]
                return self.like(pick.choice([shape, partner, partner[pick.randint(0, rank) :]]))
            case "mask":
                return f"{self.new_input(shape[pick.randint(0, rank) :], 'x')} > 0"
            case "axis":
                return pick.randrange(-rank, rank) if rank else 0
            case "axes":
                return f"{tuple(pick.sample(range(rank), pick.randint(min(rank, 1), rank)))}, {pick.random() < 0.5}"
            case "flag":
                return pick.random() < 0.5
            case "place" | "steps":
                return pick.randint(0, 2) + 2 * (name == "steps")
            case "right":
                return self.like([*pick.choice([[], [], shape[:-2]]), *shape[-1:], self.size()])
            case "left":
                return self.like([self.size(), *(shape[-2:-1] or shape)])
            case "order":
                return pick.sample(range(rank), rank)
            case "shape":
                return pick.choice([pick.sample(shape, rank), [-1, *shape[-1:]], [*shape[:1], 1, -1], [-1]])
            case "wider":
                return [pick.randint(1, 3), *(n if n != 1 else pick.randint(1, 9) for n in shape)]
            case "joined":
                shape[self["axis"]] = self.size()
                return self.like(shape)
            case "widths":
                return [(pick.randint(0, 2), pick.randint(0, 2)) for _ in shape]
            case "key":
                return ", ".join(self.index(n) for n in shape[: pick.randint(0, rank) + 1]) or "None"
            case "factors":
                parts = [pick.choice([part for part in range(1, n + 1) if not n % part]) for n in shape]
                return [size for n, part in zip(shape, parts, strict=True) for size in (part, n // part)]
            case "shifted":
                axis = pick.choice(range(rank))
                length, gap, step = pick.randint(1, shape[axis]), pick.choice([1, 1, 2, -1]), pick.choice([1, 1, 2, -1])
                starts = range(shape[axis] - length + 1)[::gap][:4]
                return ", ".join(f"{self['a']}[{':, ' * axis}{i}:{i + length}][{':, ' * axis}::{step}]" for i in starts)
            case "slides" | "pools":
                return [self.slide(side, name == "pools") for side in shape[2:] or [0]]
            case "filters":
                groups = pick.choice([count for count in range(1, shape[1] + 1) if not shape[1] % count])
                outputs = groups * (self.size() if groups < 3 else pick.randint(1, 2)) or groups
                return self.like([outputs, shape[1] // groups, *[slide.size for slide in self["slides"]]])

    def slide(self, side, is_pooling):
        pick = self.random
        size, gap = pick.randint(1, 4), 1 if is_pooling else pick.choice([1, 1, 2, 3])
        padding = pick.randint(0, size // 2 if is_pooling else 3)
        slide = Slide(size, pick.choice([1, 1, 2, 3]), gap, padding, padding)
        if not side or slide.places(side) < 1:
            raise ValueError("no window fits")
        return slide

    def index(self, size):
        pick = self.random
        start, stop = sorted(pick.randint(0, size) for _ in range(2))
        rows = [pick.randrange(-size, size) for _ in range(pick.choice([1, 3, 3, 18]))]
        slices = [":", "None, :", f"{start}:{stop + 1}", f"{start}::2", "::-1", f"{stop}::-3"]
        return str(pick.choice([*slices, rows[0], rows]))

    def add_value(self):
        template = self.random.choice(
            LINEAR + SHARP + ROUNDED * self.finite + [LINEAR[-1], SHARP[-1]] * 20 * self.images
        )
        self.chosen = {"a": self.random.choice(self.values[-1:] * len(self.values) + self.values)}
        expression = template.format_map(self)
        for _ in range(self.loops and self.random.choice([0, 1, 1, 1, 2])):
            self.chosen["body"] = expression
            expression = self.random.choice(LOOPS).format_map(self)
        rounded = any(name in self.rounded for name in self.chosen.values() if isinstance(name, str))
        value = eval(expression, self.names)
        array = value.numpy().astype(float)
        too_large = value.size > MAX_ELEMENTS or (np.abs(array[np.isfinite(array)]) > MAX_VALUE).any()
        unsafe = (rounded and template in SHARP) or (self.finite and not np.isfinite(array).all())
        if too_large or unsafe or value.ndim > 4 or isinstance(value, Variable):
            raise ValueError("unsuitable")
        name = f"v{len(self.program.lines)}"
        self.names[name] = value
        self.values.append(name)
        if rounded or template in ROUNDED:
            self.rounded.add(name)
        self.program.lines.append(f"{name} = {expression}")

    def add_assignment(self):
        p = self.random.choice([name for name in self.program.arrays if name[0] == "p"])
        template = self.random.choice(ASSIGNMENTS)
        line = template.format(p=p, q="{q}" in template and self.new_input(self.names[p].shape, "p"))
        exec(line, self.names)
        self.program.lines.append(line)


def random_program(seed, length, finite, loops=False, images=False):
    """A program of `length` lines. Unless it is `finite`, its inputs hold NaN and infinity, and its ops are exact.

    With `images`, many of its lines are convolutions and pooling.
    """
    writer = _Writer(seed, finite, loops, images)
    program = writer.program
    while len(program.lines) < length or len(writer.values) < 2:
        arrays = dict(program.arrays)
        try:
            writer.add_assignment() if writer.random.random() < 0.08 else writer.add_value()
        except (ValueError, IndexError):  # the template does not suit these operands
            program.arrays = arrays
    computed = writer.values[1:]
    program.outputs = [name for name in computed[:-1] if writer.random.random() < 0.25] + computed[-1:]
    return program


programs = st.builds(random_program, st.integers(0, 2**32 - 1), st.integers(1, 14), st.booleans())


def image_program(seed, monkeypatch):
    """With convolutions and pooling. The passes are made to treat its small arrays as they do large ones."""
    limits = {fuse: ("LARGE", "MIDDLING"), tiling: ("LONG_PRODUCT", "CACHED_BYTES", "MANY_RESULTS")}
    limits |= {long_sums: ("LEAST_TERMS", "PIECE_BYTES"), kernels: ("FAR_BYTES",), reductions: ("MANY_ITEMS",)}
    for module, names in limits.items():
        for name in names:
            monkeypatch.setattr(module, name, 64 if name.endswith("BYTES") else 4)
    return random_program(seed, 2 + seed % 5, finite=seed % 4 > 0, images=True)


def looping_program(seed):
    """Either a few lines with loops in them, or a longer program as the body of a loop that carries its first input."""
    if seed % 2:
        return random_program(seed, 1 + seed // 2 % 4, finite=True, loops=True)
    program = random_program(seed, 1 + seed // 2 % 10, finite=True)
    outputs = ", ".join(program.outputs)
    body = [f"    {line}" for line in program.lines if "p0.assign" not in line]
    loop = f"[{outputs}] = mg.scan(step, p0, length=3, reverse={seed % 3 == 0})[1]"
    program.lines = ["def step(p0, _):", *body, f"    return 1 - p0, [{outputs}]", loop]
    return program


looping_programs = st.builds(looping_program, st.integers(0, 2**32 - 1))


class _Disturbed:
    """NumPy with each inexact result moved by a unit in the last place or so. Equal elements move alike."""

    def __init__(self, backend, seed):
        self.backend, self.require, self.random = backend, backend.require, random.Random(seed)

    def __getattr__(self, primitive):
        def run(*arguments):
            y = np.asarray(getattr(self.backend, primitive)(*arguments))
            if y.dtype.kind != "f":
                return y
            with np.errstate(all="ignore"):
                exact = ~np.isfinite(y) | (y * 16 == np.rint(y * 16))
                noise = np.sin(np.log(np.abs(y), dtype=float) * 1e3 + self.random.uniform(0, 7))
                return np.where(exact, y, y * (1 + 2 * np.finfo(y.dtype).eps * noise)).astype(y.dtype)

        return run


def _disturbed_step(program, state, seed):
    function, arguments, parameters = program.instance()
    for parameter, value in zip(parameters, state, strict=True):
        parameter.assign(value)
    recorded = trace(function, *arguments)
    inputs = [x.value().array if isinstance(x, mg.Tensor) else x for x in (*arguments, *recorded.captured)]
    return recorded.graph.interpret(_Disturbed(recorded.backend, seed), inputs)[0]


def assert_program_compiles(program, device="cpu", build=Trace.compile, steps=2):
    """At each of some steps, compiled code gives the eager outputs and gradients, and leaves the eager state."""
    eager, arguments, eager_state = program.instance(device)
    function, _, compiled_state = program.instance(device)
    step = compiled(function, *arguments, build=build)
    results = [step(*arguments) for _ in range(steps)]  # with no read between, so state may be updated in place
    for result in results:
        before = [parameter.numpy() for parameter in eager_state]
        disturbed = zip(*(_disturbed_step(program, before, seed) for seed in range(3)), strict=True)
        for found, expected, others in zip(result, eager(*arguments), disturbed, strict=True):
            expected, tolerance = expected.numpy(), 0
            if expected.dtype.kind == "f":
                with np.errstate(invalid="ignore"):
                    doubt = np.abs(np.array(others) - expected) + np.finfo(expected.dtype).eps * (1 + np.abs(expected))
                tolerance = 64 * doubt[np.isfinite(doubt)].max(initial=0)
            np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, strict=True)
    for found, expected in zip(compiled_state, eager_state, strict=True):
        np.testing.assert_array_equal(found.numpy(), expected.numpy(), strict=True)
    for x, name in zip(arguments, [name for name in program.arrays if name[0] == "x"], strict=True):
        np.testing.assert_array_equal(x.numpy(), program.arrays[name], err_msg="an argument was overwritten")
