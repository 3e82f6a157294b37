"""LLVM for this processor: what its vectors are, and from IR to addresses of machine code."""

import ctypes
import functools
import math
import weakref
from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

from minigrad.compiler.codegen import modules
from minigrad.compiler.codegen.ir import Code
from minigrad.compiler.codegen.llvm_thread import in_llvm, lock, side_by_side
from minigrad.compiler.program import Machine
from minigrad.compiler.targets.cpu import disk
from minigrad.compiler.threads import get_num_threads

CACHED_FUNCTIONS = 2048
PIECE_LINES = 5000  # of IR: a few tenths of a second for LLVM, and nothing can stop it meanwhile
LINES_A_FUNCTION = 25  # even an empty one takes LLVM as long as so many lines
LINES_A_THREAD, MOST_THREADS = 120, 4  # each piece has a cost of its own, also when it is loaded from the disk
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
    """As llvmlite's `emit_object`, but without its lock: LLVM lets threads work on contexts of their own."""
    machine, module = processor.target_machine(), modules.parse(text)
    with ffi.OutputString() as error:
        if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


#: The engines own the machine code. They are kept here so that only LLVM's thread frees one.
_engines: list[tuple[weakref.ref[Lease], llvm.ExecutionEngine]] = []


def _load(piece: Sequence[Code], processor: Processor) -> dict[tuple[Processor, str], Function]:
    text = module_text(piece)
    key = f"{llvmlite.__version__} {llvm.llvm_version_info} {processor} {TARGET_OPTIONS}\n{text}"
    code = disk.cached(key, lambda: object_code(text, processor))
    # Code reaches its constants by 32-bit offsets. llvmlite's memory manager (lmm) puts both in one block, where
    # LLVM's own may put them on either side of a huge array.
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine(), use_lmm=True)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    lease = Lease()
    _engines.append((weakref.ref(lease), engine))
    return {(processor, x.body): Function(engine.get_function_address(f"f{i}"), lease) for i, x in enumerate(piece)}


def _load_all(pieces: Sequence[Sequence[Code]], processor: Processor) -> list[dict[tuple[Processor, str], Function]]:
    _engines[:] = [(lease, engine) for lease, engine in _engines if lease() is not None]
    return side_by_side([functools.partial(_load, piece, processor) for piece in pieces])


def _rounds(codes: Collection[Code]) -> list[list[list[Code]]]:
    """For each round, a piece for each thread. The pieces are about equal, and mostly within `PIECE_LINES`."""
    sizes = {code: len(code.lines) + LINES_A_FUNCTION for code in codes}
    threads = max(min(get_num_threads(), MOST_THREADS, sum(sizes.values()) // LINES_A_THREAD), 1)
    count = min(threads * math.ceil(sum(sizes.values()) / (threads * PIECE_LINES)), len(codes))
    pieces: list[list[Code]] = [[] for _ in range(count)]
    lines = [0] * count
    for code in sorted(codes, key=sizes.__getitem__, reverse=True):
        shortest = lines.index(min(lines))
        pieces[shortest].append(code)
        lines[shortest] += sizes[code]
    return [pieces[first : first + threads] for first in range(0, count, threads)]


_cache: OrderedDict[tuple[Processor, str], Function] = OrderedDict()


def compile_functions(codes: Sequence[Code], processor: Processor) -> list[Function]:
    """Machine code for each body. Equal bodies, in one program or in several, are compiled once."""
    keys = [(processor, code.body) for code in codes]
    with lock:
        found = {key: _cache[key] for key in keys if key in _cache}
    missing = {key: code for key, code in zip(keys, codes, strict=True) if key not in found}
    for pieces in _rounds(missing.values()):
        for loaded in in_llvm(functools.partial(_load_all, pieces, processor)):
            found |= loaded
    with lock:
        for key, function in found.items():
            _cache[key] = function
            _cache.move_to_end(key)
        while len(_cache) > CACHED_FUNCTIONS:
            _cache.popitem(last=False)
    return [found[key] for key in keys]
