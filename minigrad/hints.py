"""Errors that answer a habit from PyTorch, NumPy or Keras with our spelling. No such name is an alias."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

#: What to type, for some names that minigrad lacks. A name that it has in another module or case needs no entry.
SPELLINGS = {
    "view view_as resize unflatten": "`x.reshape(len(x), -1)`, with the sizes that you want",
    "permute": "`x.transpose(1, 0)`, with the new order of all axes",
    "t": "`x.T`",
    "unsqueeze": "`x[None]`, `x[:, None]` or `mg.expand_dims(x, 0)`",
    "expand expand_as": "`mg.broadcast_to(x, (2, 2))`",
    "dim": "`x.ndim`",
    "numel nelement": "`x.size`",
    "float double long int type type_as": "`x.astype('float32')`, or with float64 or int64",
    "cpu cuda": "`x.to('cpu')` or with 'gpu', on a tensor or a model; `x.numpy()` works from any device",
    "clone copy contiguous": "`x` itself, since a tensor never changes; `x.detach()` cuts off its gradient",
    "data": "`x.detach()` to read, and `parameter.assign(x)` to write",
    "add_ sub_ mul_ div_ copy_ fill_ zero_ clamp_ fill": "`parameter.assign(parameter - 1)`; nothing else ever changes",
    "requires_grad_": "`mg.tensor(x, requires_grad=True)`, or `model.freeze()`",
    "masked_fill masked_fill_": "`mg.where(x > 0, 0.0, x)`, with your own mask and value",
    "sub mul div neg eq pow": "an operator, such as `x * x`, `x ** 2` or `x == x`",
    "dot mm bmm": "`x @ x`",
    "clamp": "`mg.clip(x, 0, 1)`",
    "cat hstack vstack column_stack": "`mg.concatenate([x, x], axis=0)`",
    "chunk": "`mg.split(x, 2)`",
    "unbind": "`mg.unstack(x)`",
    "gather": "`mg.take_along_axis`",
    "index_select": "`mg.take`",
    "index_add_ scatter_add scatter_add_": "`mg.segment_sum`",
    "repeat_interleave": "`mg.repeat`",
    "array as_tensor from_numpy constant Variable FloatTensor LongTensor": "`mg.tensor([1.0, 2.0])`",
    "randn randn_like standard_normal": "`mg.random.normal((3, 4))`",
    "rand rand_like": "`mg.random.uniform((3, 4))`",
    "randint": "`mg.random.integers((3, 4), low=0, high=10)`",
    "randperm shuffle": "`mg.random.permutation(10)`",
    "multinomial choice": "`mg.random.categorical(x)`, which takes logits",
    "manual_seed default_rng": "`mg.seed(0)`",
    "compile": "`mg.jit` on a function; `mg.fit` takes the loss and the optimizer, and compiles by itself",
    "autograd func": "`mg.grad`, `mg.vmap` or `mg.custom_gradient`",
    "inference_mode": "`mg.no_grad()`",
    "device": "the device's name, as in `x.to('cpu')`; the others are 'gpu' and 'auto'",
    "Linear linear": "`mg.nn.Dense(4, 3)`",
    "BatchNorm1d BatchNorm2d BatchNormalization": "`mg.nn.BatchNorm(4)`",
    "ModuleList ModuleDict ParameterList": "a plain list or dict; `model.parameters()` finds what is in it",
    "functional": "`mg.relu`, `mg.softmax` and the like, and `mg.losses`",
    "L1Loss l1_loss": "`mg.losses.mae`",
    "SmoothL1Loss smooth_l1_loss": "`mg.losses.huber`",
    "NLLLoss nll_loss": "`mg.losses.cross_entropy`, on logits",
    "BCELoss BCEWithLogitsLoss binary_cross_entropy_with_logits": "`mg.losses.binary_cross_entropy`, on logits",
    "utils DataLoader TensorDataset": "`mg.data.batches(x, x, batch_size=32)`, or `mg.optim.clip_grad_norm`",
    "lr_scheduler param_groups": "`optimizer.lr`, set to a number or to a schedule such as `mg.optim.StepDecay`",
    "state_dict load_state_dict": "`mg.save` and `mg.load`, or `model.named_parameters()`",
    "register_buffer": "an attribute that holds a `mg.nn.Buffer(x)`",
    "zero_grad": "`optimizer.zero_grad()`, which `optimizer.step` also does by itself",
    "children named_children": "`model.named_modules()`",
}
TRIED_ON_TENSORS = """view view_as resize unflatten permute t unsqueeze expand expand_as dim numel nelement float double
    long int type type_as cpu cuda clone copy contiguous data add_ sub_ mul_ div_ copy_ fill_ zero_ clamp_ fill
    requires_grad_ masked_fill masked_fill_ add sub mul div neg eq pow dot mm bmm matmul clamp chunk unbind gather
    index_select index_add_ scatter_add scatter_add_ repeat_interleave split sort topk flip norm square sign isnan"""
TRIED_ON_MODELS = """cpu cuda float double requires_grad_ compile fit predict evaluate save state_dict load_state_dict
    register_buffer zero_grad children named_children param_groups"""  # and on optimizers
#: What to type for some arguments that ops lack, and for any argument of `flatten`.
ARGUMENTS = {"dim": "`axis=`", "dims": "`axis=`", "keepdim": "`keepdims=`", "unbiased": "`ddof=`"}
ARGUMENTS |= {"create_graph": "`mg.grad`", "flatten": "`x.reshape(len(x), -1)` to keep the rows"}
#: The modules in which a name is looked for.
MODULES = ("mg", "mg.nn", "mg.losses", "mg.optim", "mg.random", "mg.data", "mg.metrics", "mg.linalg")


def module_of(path: str) -> Any:
    return functools.reduce(getattr, path.split(".")[1:], sys.modules["minigrad"])


@functools.lru_cache
def spelling_of(name: str) -> str | None:
    """The entry in the table; or else a public name that differs only in case, underscores or an ending of "loss"."""
    for names, advice in SPELLINGS.items():
        if name in names.split():
            return advice
    wanted = name.lower().replace("_", "").removesuffix("loss")
    for path in MODULES:
        for known in getattr(module_of(path), "__all__", ()):
            if known.lower().replace("_", "") == wanted:
                return f"{'the function ' * (name[0].isupper() and known.islower())}`{path}.{known}`"
    return None


def no_attribute(owner: str, name: str) -> NoReturn:
    advice = None if name.startswith("_") else spelling_of(name)
    raise AttributeError(f"{owner} has no attribute {name!r}" + (f"; use {advice}" if advice else ""))


def explains_arguments(function: Function, name: str | None = None) -> Function:
    """Have a function, or the `__init__` of the class `name`, say what to type when it is called wrongly."""

    @functools.wraps(function)
    def explained(*arguments: Any, **options: Any) -> Any:
        try:
            return function(*arguments, **options)
        except TypeError as error:
            if not error.__traceback__.tb_next:  # type: ignore[union-attr]  # so the call itself was refused
                takes = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
                shown = [each.name if each.default is each.empty else f"{each.name}=..." for each in takes]
                known = [] if name else [ARGUMENTS[key] for key in (function.__name__, *options) if key in ARGUMENTS]
                advice = known[0] if known else f"{name or function.__name__}({', '.join(shown)})"
                error.args = (f"{error}; use {advice}",)
            raise

    return cast(Function, explained)


class Absent:
    """A class attribute that is not there. Unlike a `__getattr__`, it does not slow the attributes that are."""

    def __init__(self, owner: type, name: str) -> None:
        self.owner, self.name, self.__doc__ = owner, name, None

    def __get__(self, instance: Any, kind: type) -> Any:
        later_bases = kind.__mro__[kind.__mro__.index(self.owner) + 1 :]  # such as a user's mixin
        if not any(self.name in vars(base) for base in later_bases):
            no_attribute(f"{kind.__name__!r} object", self.name)
        return getattr(super(self.owner, kind if instance is None else instance), self.name)


class _Lacking:
    __slots__ = ()

    def __dir__(self) -> list[str]:
        absent = {name for base in _Lacking.__subclasses__() for name in vars(base)}
        return [name for name in super().__dir__() if name not in absent or hasattr(self, name)]


class NotOnTensors(_Lacking):
    __slots__ = ()


class NotOnModels(_Lacking):
    __slots__ = ()


def explain_mistakes() -> None:
    """Give these errors to the public modules and classes, and have each layer and optimizer say what it takes."""
    for base, names in (NotOnTensors, TRIED_ON_TENSORS), (NotOnModels, TRIED_ON_MODELS):
        for name in names.split():
            setattr(base, name, Absent(base, name))
    for module in map(module_of, MODULES):
        vars(module).setdefault("__getattr__", functools.partial(no_attribute, f"module {module.__name__!r}"))
    for module in map(module_of, ("mg.nn", "mg.optim")):
        for kind in [getattr(module, name) for name in module.__all__]:
            if inspect.isfunction(kind.__init__):  # a class with arguments
                kind.__init__ = explains_arguments(inspect.unwrap(kind.__init__), kind.__name__)
