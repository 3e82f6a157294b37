"""LLVM for this processor: what its vectors are, and from IR to addresses of machine code."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from minigrad.compiler.codegen import modules
from minigrad.compiler.codegen.ir import Code
from minigrad.compiler.program import Machine
from minigrad.compiler.targets.cpu import disk
from minigrad.compiler.threads import hold_during_fork

CACHED_FUNCTIONS = 2048
TARGET_OPTIONS = {"opt": 2, "codemodel": "small", "reloc": "pic", "jit": True}
#: Every function of the CPU target looks like this. It returns zero unless a check failed.
SIGNATURE = "i64 @{}(ptr %addresses, ptr %data, i64 %first, i64 %last) nounwind"


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def machine(self) -> Machine:
        features = self.features.split(",")
        if "+avx512vl" in features and "+avx512bw" in features:
            return Machine(vector_bytes=64, accumulators=24, tile_vectors=4, span=1024, masks=True)
        if self.is_x86:  # sixteen registers
            return Machine(vector_bytes=32 if "+avx" in features else 16, accumulators=12, tile_vectors=2, span=1024)
        return Machine(vector_bytes=16, accumulators=20, tile_vectors=4, span=1024)

    def target_machine(self) -> llvm.TargetMachine:
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, **TARGET_OPTIONS)


@functools.cache
def host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class Function(NamedTuple):
    address: int
    engine: llvm.ExecutionEngine  # owns the memory at that address


def module_text(codes: Sequence[Code]) -> str:
    """A module in which the functions are named f0, f1 and so on."""
    return modules.module_text({SIGNATURE.format(f"f{i}"): code for i, code in enumerate(codes)})


def object_code(text: str, processor: Processor) -> bytes:
    return processor.target_machine().emit_object(modules.parse(text))


def _load(text: str, processor: Processor) -> llvm.ExecutionEngine:
    key = f"{llvmlite.__version__} {llvm.llvm_version_info} {processor} {TARGET_OPTIONS}\n{text}"
    code = disk.cached(key, lambda: object_code(text, processor))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine


_cache: OrderedDict[tuple[Processor, str], Function] = OrderedDict()
lock = threading.RLock()  #: held while compiling
hold_during_fork(lock)


def compile_functions(codes: Iterable[Code], processor: Processor) -> list[Function]:
    """Machine code for each body. Equal bodies, in one program or in several, are compiled once."""
    keyed = [((processor, code.body), code) for code in codes]
    with lock:
        if missing := {key: code for key, code in keyed if key not in _cache}:
            engine = _load(module_text(list(missing.values())), processor)
            for i, key in enumerate(missing):
                _cache[key] = Function(engine.get_function_address(f"f{i}"), engine)
        functions = []
        for key, _ in keyed:
            _cache.move_to_end(key)
            functions.append(_cache[key])
        while len(_cache) > CACHED_FUNCTIONS:
            _cache.popitem(last=False)
    return functions
