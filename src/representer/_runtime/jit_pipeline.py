"""A Numba pipeline without the work that this package's functions do not need. It uses Numba's private classes.

Numba optimizes every function and generates its machine code, and does both again inside each caller. Here that
happens once, in the entry point.
"""

from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import InlineOverloads, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

# They fuse array expressions and inline closures, which compiled functions here do not have.
UNUSED_PASSES = (InlineClosureLikes, InlineOverloads, NopythonRewrites)


class _EntryPointLibrary(JITCodeLibrary):
    def _optimize_functions(self, ll_module: Any) -> None:
        """Only shrink the IR for the full optimization that follows linking."""
        ll_module.data_layout = self._codegen._data_layout
        for function in ll_module.functions:
            if not function.is_declaration:
                manager = binding.create_new_function_pass_manager()
                manager.add_sroa_pass()
                manager.add_simplify_cfg_pass()
                manager.add_instruction_combine_pass()
                manager.add_refprune_pass()
                manager.run(function, self._codegen._pass_builder(opt=0))


class _HelperLibrary(_EntryPointLibrary):
    """LLVM IR that is only linked into callers."""

    # Numba would write to a global variable of the machine code, which only object mode reads.
    codegen: Any = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class CompilerPipeline(Compiler):
    """Numba's default pipeline, with the libraries above."""

    def define_pipelines(self) -> Any:
        """Return the default passes, less the unused ones."""
        (manager,) = super().define_pipelines()
        manager.passes = [entry for entry in manager.passes if entry[0] not in UNUSED_PASSES]
        manager.finalize()
        return [manager]

    def compile_extra(self, func: Any) -> Any:
        """Compile one function."""
        library_class = _HelperLibrary if self.state.flags.no_cpython_wrapper else _EntryPointLibrary
        self.state.library = library_class(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)
