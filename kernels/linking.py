"""Compile a function that only kernels call no further than LLVM's intermediate code.

Numba optimises every function together with all those under it, and makes machine code of each, so the work grows with
the depth of the calls. An inner function needs neither: the kernel that Python calls does both, once.
"""

import gc
from typing import Any

from llvmlite import binding
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _Intermediate(JITCodeLibrary):
    """The code of one function alone, as compact bitcode. Its callees join it only when a kernel links it."""

    def _optimize_functions(self, module: Any) -> None:
        """Optimise each function that has a body.

        Numba makes a pass manager for each declaration too, and never frees it.
        """
        module.data_layout = self._codegen._data_layout
        manager, builder = self._codegen._function_pass_manager()
        for function in module.functions:
            if not function.is_declaration:
                manager.run(function, builder)

    def finalize(self) -> None:
        """Keep the module as bitcode, and make no machine code."""
        self.bitcode = self._final_module.as_bitcode()
        self._final_module.close()
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Return this function with all its callees. The linker drops what nothing calls yet, so callers come first."""
        module = binding.parse_bitcode(self.bitcode)
        found: dict[Any, None] = {}
        _add_callees(self, found)
        for library in reversed(found):
            if isinstance(library, _Intermediate):
                module.link_in(binding.parse_bitcode(library.bitcode))
            else:
                module.link_in(library._get_module_for_linking(), preserve=True)
        for function in module.functions:
            if not function.is_declaration and function.linkage == binding.Linkage.external:
                function.linkage = "linkonce_odr"
        return module


def _add_callees(library: Any, found: dict[Any, None]) -> None:
    """Add the libraries that one calls to `found`, each after its own callees. Numba's own already hold theirs."""
    for callee in library._linking_libraries:
        if callee not in found:
            if isinstance(callee, _Intermediate):
                _add_callees(callee, found)
            found[callee] = None


class Frugal(Compiler):
    """Numba's pipeline, with fewer garbage collections."""

    def compile_extra(self, function: Any) -> Any:
        """Compile with one garbage collection, which frees the millions of objects of lowering sooner and for less."""
        collecting = gc.isenabled()
        gc.disable()
        try:
            gc.collect(0)
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class LinkOnly(Frugal):
    """Numba's pipeline, less the optimisation of the whole module and the machine code."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        context = self.state.targetctx.subtarget()
        library = _Intermediate(context.codegen(), "inner")
        executable = context.get_executable

        def entry(owner: Any, *rest: Any) -> Any:
            """Numba files an overload under its entry, which must be a built-in function like no other."""
            return [].copy if owner is library else executable(owner, *rest)

        context.get_executable = entry
        self.state.library = library
        self.state.targetctx = context

    def compile_extra(self, function: Any) -> Any:
        """Compile, and drop the annotations, which hold all of Numba's own intermediate code."""
        return super().compile_extra(function)._replace(type_annotation=None, metadata={})


def ignore_literals(compiled: Any) -> None:
    """Stop Numba from compiling a function again for each constant that it is called with. LLVM folds them itself."""
    template = compiled.get_call_template
    compiled.get_call_template = lambda arguments, keywords: template(tuple(map(types.unliteral, arguments)), keywords)
