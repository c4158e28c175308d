"""Compile kernels with numba: serial, without the GIL, and cached on disk.

The subclasses of numba's compiler classes only shorten start-up. `docs/kernels.md` describes them.
"""

import atexit
import gc
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast

import llvmlite.binding as llvm
import numba
from numba.core import caching, codegen, compiler, runtime

# Fused multiply-adds and reordered sums let LLVM vectorise; infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp"}}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first use, and again after an edit to its module or to a module that it imports."""

    @wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        return entry_point(*arguments)

    function.__qualname__ += f"_{_compute_checksum(function.__code__.co_filename):08x}"  # part of numba's cache key
    options = _OPTIONS | {"no_cfunc_wrapper": True, "pipeline_class": _Compiler}
    entry_point, subroutine = (numba.njit(**options, no_cpython_wrapper=flag)(function) for flag in (False, True))
    try:
        entry_point._cache = _Cache(function)
    except RuntimeError:  # no writable cache directory; librosa's kernels need one too
        numba.config.CACHE_DIR = tempfile.mkdtemp()
        atexit.register(shutil.rmtree, numba.config.CACHE_DIR, ignore_errors=True)
    # A call from another kernel resolves to `_numba_type_`, which holds only a weak reference.
    vars(call_kernel).update(entry_point=entry_point, subroutine=subroutine, _numba_type_=numba.typeof(subroutine))
    return cast(Function, call_kernel)


class _Library(codegen.JITCodeLibrary):
    """Optimises and assembles a subroutine only as part of the entry point that links it, not at each nesting level."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        module = self._final_module
        self._is_entry_point = any(function.name.startswith("_ZN7cpython") for function in module.functions)
        if not self._is_entry_point:
            return
        for variable in module.global_variables:  # loading an unused environment would import its numba module
            if variable.name.startswith("_ZN08NumbaEnv"):
                variable.linkage = "linkonce_odr"
        for function in module.functions:  # lets LLVM delete a subroutine as soon as it is inlined
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = "internal"
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization, options.loop_interleaving, options.loop_unrolling = True, True, False
        builder = llvm.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(module, builder)

    def _finalize_specific(self) -> None:
        if not self._is_entry_point:
            self._finalized = True
            self._get_module_for_linking()  # stores a copy for the callers
            for function in self._final_module.functions:
                if not function.is_declaration:
                    function.linkage = "available_externally"  # LLVM emits no machine code for these
        super()._finalize_specific()


class _Compiler(compiler.Compiler):
    """Compiles a kernel and everything that it calls into `_Library` objects, with garbage collection paused."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        generator = self.state.targetctx.codegen()
        with ExitStack() as cleanup:  # numba's global compiler lock is held
            cleanup.callback(setattr, generator, "_library_class", generator._library_class)
            cleanup.callback(gc.enable if gc.isenabled() else gc.disable)
            generator._library_class = _Library
            gc.disable()
            return super().compile_extra(function)


class _Cache(caching.FunctionCache):
    """Loads machine code without first importing numba's implementations of Python and NumPy, and SciPy with them."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        runtime.rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


@cache
def _compute_checksum(filename: str) -> int:
    """Return a checksum of a source file and its transitive imports from the package, which numba does not track."""
    checksum, paths = 0, [Path(filename)]
    for path in paths:
        source = path.read_bytes() if path.is_file() else b""  # a notebook cell has no file
        checksum = zlib.crc32(source, checksum)
        for module in re.findall(rb"^from speakerlab\.([\w.]+) import", source, re.MULTILINE):
            if (imported := Path(__file__).parents[1] / f"{module.decode().replace('.', '/')}.py") not in paths:
                paths.append(imported)
    return checksum
