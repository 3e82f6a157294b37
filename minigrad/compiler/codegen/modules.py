"""Whole LLVM modules: from the bodies of functions to text, and from text to what a target machine takes."""

import functools
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from minigrad.compiler.codegen.ir import Code


def module_text(functions: dict[str, Code], variables: Iterable[str] = ()) -> str:
    """A module with each body under its header, and with the declarations that they need."""
    declarations = sorted({declaration for code in functions.values() for declaration in code.declarations})
    return "\n".join([*declarations, *variables, *(code.function(header) for header, code in functions.items())])


@functools.cache
def foreign_machine(triple: str, processor: str, features: str = "", **options: Any) -> llvm.TargetMachine:
    """LLVM's target for another kind of processor than this one."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple)
    # Unless a code model is named, llvmlite on Windows asks for ELF, at which the target for WebAssembly crashes.
    return target.create_target_machine(processor, features, opt=2, codemodel="large", **options)


def parse(text: str, foreign: llvm.TargetMachine | None = None) -> llvm.ModuleRef:
    """LLVM's optimising passes are not run: on code with explicit vectors they gain nothing and triple the time."""
    if foreign:
        text = f'target triple = "{foreign.triple}"\ntarget datalayout = "{foreign.target_data}"\n{text}'
    module = llvm.parse_assembly(text, llvm.create_context())  # the global context would keep every constant
    module.verify()  # or a mistake of ours would end the process
    return module
