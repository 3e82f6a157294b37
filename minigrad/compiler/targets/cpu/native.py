"""LLVM for this processor: what its vectors are, and from IR to addresses of machine code."""

import functools
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm

from minigrad.compiler.codegen import modules
from minigrad.compiler.codegen.ir import Code
from minigrad.compiler.codegen.llvm_thread import in_llvm, lock
from minigrad.compiler.program import Machine
from minigrad.compiler.targets.cpu import disk

CACHED_FUNCTIONS = 2048
PIECE_LINES = 5000  # of IR: a few tenths of a second for LLVM, and nothing can stop it meanwhile
TARGET_OPTIONS = {"opt": 2, "codemodel": "small", "reloc": "pic", "jit": True}
#: Every function of the CPU target looks like this. It returns zero unless a check failed.
SIGNATURE = "i64 @{}(ptr %addresses, ptr %data, i64 %first, i64 %last) nounwind"
#: The loader needs writable memory for the addresses of C functions, such as Windows' stack probe. It forgets to
#: reserve any, and then aborts, unless the module has a variable.
SPARE_VARIABLE = "@spare = global i64 1"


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
    return in_llvm(_find_host)


def _find_host() -> Processor:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    if "windows" in triple:
        triple += "-elf"  # LLVM's loader for COFF, the usual format there, aborts at some relocations
    return Processor(triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


class Lease:
    """Machine code stays in memory for as long as somebody holds its lease."""


class Function(NamedTuple):
    address: int
    lease: Lease


def module_text(codes: Sequence[Code]) -> str:
    """A module in which the functions are named f0, f1 and so on."""
    return modules.module_text({SIGNATURE.format(f"f{i}"): code for i, code in enumerate(codes)}, [SPARE_VARIABLE])


def object_code(text: str, processor: Processor) -> bytes:
    return processor.target_machine().emit_object(modules.parse(text))


#: The engines own the machine code. They are kept here so that only LLVM's thread frees one.
_engines: list[tuple[weakref.ref[Lease], llvm.ExecutionEngine]] = []


def _load(text: str, count: int, processor: Processor) -> list[Function]:
    """The first `count` functions of a module."""
    _engines[:] = [(lease, engine) for lease, engine in _engines if lease() is not None]
    key = f"{llvmlite.__version__} {llvm.llvm_version_info} {processor} {TARGET_OPTIONS}\n{text}"
    code = disk.cached(key, lambda: object_code(text, processor))
    # Code reaches its constants by 32-bit offsets. llvmlite's memory manager (lmm) puts both in one block, where
    # LLVM's own may put them on either side of a huge array.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine(), use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    lease = Lease()
    _engines.append((weakref.ref(lease), engine))
    return [Function(engine.get_function_address(f"f{i}"), lease) for i in range(count)]


def _pieces(codes: Iterable[Code]) -> Iterator[list[Code]]:
    """Runs of bodies with at most `PIECE_LINES` lines, unless one body alone has more."""
    piece: list[Code] = []
    lines = 0
    for code in codes:
        if piece and lines + len(code.lines) > PIECE_LINES:
            yield piece
            piece, lines = [], 0
        piece.append(code)
        lines += len(code.lines)
    if piece:
        yield piece


_cache: OrderedDict[tuple[Processor, str], Function] = OrderedDict()


def compile_functions(codes: Sequence[Code], processor: Processor) -> list[Function]:
    """Machine code for each body. Equal bodies, in one program or in several, are compiled once."""
    keys = [(processor, code.body) for code in codes]
    with lock:
        found = {key: _cache[key] for key in keys if key in _cache}
    missing = {key: code for key, code in zip(keys, codes, strict=True) if key not in found}
    compiled: list[Function] = []
    for piece in _pieces(missing.values()):
        compiled += in_llvm(functools.partial(_load, module_text(piece), len(piece), processor))
    found.update(zip(missing, compiled, strict=True))
    with lock:
        for key, function in found.items():
            _cache[key] = function
            _cache.move_to_end(key)
        while len(_cache) > CACHED_FUNCTIONS:
            _cache.popitem(last=False)
    return [found[key] for key in keys]
