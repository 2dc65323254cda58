"""Keep ``torch.compile`` out of gausskit's own code."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar, cast

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def uncompiled(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Make a public function a break in the graph, which then runs as it is written.

    Otherwise the compiler goes through every function under it, drivers' calls and all, and
    rewrites NumPy's arithmetic as PyTorch's.
    """

    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Value:
        if "torch._dynamo" in sys.modules:
            import torch

            # The compiler is reading this frame, or has passed over it and waits for the next.
            frames = torch._C._dynamo.eval_frame
            if torch.compiler.is_compiling() or getattr(frames, "get_eval_frame_callback", bool)():
                eager = torch.compiler.disable(function)  # gausskit needs fullgraph=False
                return cast(Value, eager(*arguments, **options))
        return function(*arguments, **options)

    return call
