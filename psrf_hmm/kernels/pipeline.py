"""Numba's compiler, without the work that it would do twice. Only our own kernels go through it."""

import sys
from functools import cache
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.types import Dispatcher, unliteral

from psrf_hmm.collector import collector_paused


@cache
def _announce() -> None:
    # While rich shows a progress line, it stands in for the stream and prints above that line.
    stream = getattr(sys.stderr, "rich_proxied_file", sys.stderr)
    if hasattr(stream, "isatty") and not getattr(stream, "closed", False) and stream.isatty():
        print("psrf-hmm is compiling code for its first use, which takes a few seconds.", file=sys.stderr)


class _Typing:
    """A typing context that remembers its answers. Inference asks about every line in each of its rounds."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._resolve = cache(lambda function, types: context.resolve_function_type(function, types, {}))
        self.resolve_setitem = cache(context.resolve_setitem)

    def resolve_function_type(self, function: Any, types: Any, keywords: Any) -> Any:
        if keywords:
            return self._context.resolve_function_type(function, types, keywords)
        if isinstance(function, Dispatcher):  # Or a kernel would be compiled again for each constant.
            types = map(unliteral, types)
        return self._resolve(function, tuple(types))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class _Library(JITCodeLibrary):
    """Code that LLVM optimises once, as a whole. It skips the wrapper that unpacks the arguments."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if module.name == "wrapper" and not function.is_declaration:
                function.attributes.add("noinline")
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Skip the first round, whose purpose is to expose reference counts that cancel."""


class _Part(_Library):
    """An inlined step, which is optimised and turned into machine code only within its callers."""

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()  # What Numba links into the callers.
        for own, shared in zip(self._final_module.functions, self._shared_module.functions, strict=True):
            if not own.is_declaration:
                own.linkage, shared.linkage = "available_externally", "linkonce_odr"


class Pipeline(Compiler):
    """What compiles one kernel for one signature. Numba makes it only when the cache has no such code."""

    @collector_paused()
    def __init__(self, *arguments: Any) -> None:
        _announce()
        super().__init__(*arguments)

    @collector_paused()
    def compile_extra(self, function: Any) -> Any:
        state = self.state
        state.typingctx = _Typing(state.typingctx)
        if not state.flags.nrt:
            kind = _Part if state.flags.no_cpython_wrapper else _Library
            state.library = kind(state.targetctx.codegen(), function.__qualname__)
            state.library.enable_object_caching()
        return super().compile_extra(function)
