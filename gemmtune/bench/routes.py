"""The plain ways to a product in each library. Every route leaves the result in `out`."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import gemmtune
from gemmtune import dtypes
from gemmtune.backends import backend_for
from gemmtune.measure.operands import Operands, layouts
from gemmtune.problem import PLAIN, Problem
from gemmtune.target import Target
from gemmtune.templates import templates_for

Route = Callable[[], object]
Routes = Iterator[tuple[str, Route]]


def matmul_keywords(operands: Operands) -> dict[str, Any]:
    """Only those that a caller would write, since passing one takes time too."""
    problem = operands.problem
    alpha, beta, bias, activation = problem.epilogue
    optional = {
        "alpha": (alpha, operands.alpha),
        "beta": (beta, operands.beta),
        "bias": (bias, operands.bias),
        "activation": (activation, activation),
        "allow_tf32": (problem.allow_tf32, True),
    }
    return {"out": operands.out} | {name: value for name, (is_used, value) in optional.items() if is_used}


def _gemmtune(operands: Operands, target: Target) -> Routes:
    yield "matmul", functools.partial(gemmtune.matmul, operands.a, operands.b, **matmul_keywords(operands))


def _cublas(operands: Operands, target: Target) -> Routes:
    """The baseline template is the direct call, with no copy."""
    lowered, geometry = operands.problem.lowered()
    baseline = templates_for(lowered, target)[-1]
    kernel = backend_for(target.device).load(baseline.emit(baseline.default()), target)
    yield "gemm", functools.partial(kernel.bind(geometry), *operands.arguments)


def _numpy(operands: Operands, target: Target) -> Routes:
    for form, arranged in _forms(operands):
        yield f"matmul{form}", _numpy_route(arranged)


def _numpy_route(operands: Operands) -> Route:
    problem = operands.problem
    a, b, out, bias, alpha, beta = operands.arguments
    wide, activation = _blas_type(problem), problem.epilogue.activation
    if wide == problem.dtype and problem.epilogue == PLAIN:
        return functools.partial(np.matmul, a, b, out=out)
    from scipy import special

    is_in_place = wide == problem.out_dtype and not beta
    scale, keep = (int(alpha), int(beta)) if dtypes.is_integer(problem.out_dtype) else (alpha, beta)

    def route() -> None:
        result = np.matmul(
            a.astype(wide, copy=False), b.astype(wide, copy=False), out=out if is_in_place else None
        )
        if problem.epilogue != PLAIN:
            result = result.astype(dtypes.accumulator(problem.out_dtype), copy=False)
        if scale != 1:
            result *= scale
        if keep:
            result += keep * out
        if bias is not None:
            result += bias
        if activation == "relu":
            np.maximum(result, 0, out=result)
        elif activation:
            result *= special.ndtr(result) if activation == "gelu" else special.expit(result)
        if result is not out:
            out[...] = result

    return route


def _torch(operands: Operands, target: Target) -> Routes:
    import torch

    if target.device == "cuda":
        torch.backends.cuda.matmul.allow_tf32 = operands.problem.allow_tf32
    if all(
        stride >= 0 for layout in operands.layouts.values() for stride in layout.strides
    ):  # as torch needs
        for form, arranged in _forms(operands):
            for name, route in _torch_routes(torch, arranged):
                yield name + form, route


def _torch_routes(torch: Any, operands: Operands) -> Routes:
    problem = operands.problem
    tensors = {
        name: torch.from_dlpack(operands.buffers[name].view(np.uint8))
        .view(getattr(torch, layout.dtype))
        .as_strided(layout.shape, layout.strides, layout.offset)
        for name, layout in operands.layouts.items()
    }
    a, b, out, bias = tensors["a"], tensors["b"], tensors["out"], tensors.get("bias")
    alpha, beta = int(operands.alpha), int(operands.beta)
    activate = {
        "": lambda result: result,
        "relu": torch.relu_,
        "gelu": torch.nn.functional.gelu,
        "silu": functools.partial(torch.nn.functional.silu, inplace=True),
    }[problem.epilogue.activation]

    def finish(product: Callable[[], Any], scale: int = alpha, keep: int = beta, add: Any = bias) -> None:
        result = product()
        if problem.epilogue != PLAIN and dtypes.is_integer(problem.out_dtype):
            result = result.to(out.dtype)
        if scale != 1:
            result *= scale
        if keep:
            result.add_(out, alpha=keep)
        if add is not None:
            result += add
        if (result := activate(result)) is not out:
            out.copy_(result)

    into = None if beta else out
    products: dict[str, Callable[[], Any]] = {}
    if problem.out_dtype == problem.dtype:
        products["matmul"] = functools.partial(torch.matmul, a, b, out=into)
    if out.ndim <= 3:
        a3, b3, out3 = (x.expand(problem.batch, -1, -1) for x in (a, b, out))
        if problem.out_dtype == problem.dtype and out.ndim == 3:
            products["bmm"] = functools.partial(torch.bmm, a3, b3, out=into)
        elif out.is_cuda and out.ndim == 3 and not dtypes.is_integer(problem.dtype):
            products["bmm"] = functools.partial(torch.bmm, a3, b3, out_dtype=out.dtype, out=into)
        elif problem.out_dtype == "int32" and not beta:
            products["_int_mm"] = functools.partial(
                _each_matrix, torch._int_mm, list(zip(a3, b3, out3, strict=True)), out
            )
    for name, product in products.items():
        yield name, product if problem.epilogue == PLAIN else functools.partial(finish, product)

    if (wide := getattr(torch, _blas_type(problem))) != a.dtype:
        yield "widened", functools.partial(finish, lambda: torch.matmul(a.to(wide), b.to(wide)))
    if problem.out_dtype == problem.dtype and out.ndim <= 3 and any(problem.epilogue[:3]):
        fuse, x, y = (torch.baddbmm, a3, b3) if out.ndim == 3 else (torch.addmm, a, b)
        # It adds one term, the old result or else the bias.
        term, weight, left = (out, beta, bias) if beta or bias is None else (bias, 1, None)
        fused = functools.partial(fuse, term, x, y, beta=weight, alpha=alpha, out=out)
        yield fuse.__name__, functools.partial(finish, fused, 1, 0, left)


def _each_matrix(multiply: Callable[..., object], matrices: list[tuple[Any, Any, Any]], out: Any) -> Any:
    for a, b, c in matrices:
        multiply(a, b, out=c)
    return out


def _blas_type(problem: Problem) -> str:
    """The narrowest type that BLAS has and that loses nothing. Float32 holds integers up to 2^24."""
    if not dtypes.is_integer(problem.dtype):
        return dtypes.accumulator(problem.dtype)
    largest_product = 128 * (255 if problem.dtype == "uint8" else 128)
    return "float32" if problem.typical_sizes[3] * largest_product <= 2**24 else "float64"


def _forms(operands: Operands) -> Iterator[tuple[str, Operands]]:
    """The operands as they are and, if the batch shares B, reshaped to one tall product."""
    yield "", operands
    geometry = operands.problem.geometry()
    match geometry.levels:
        case [(extent, a, 0, c, 0)] if (a, c) == (geometry.m * geometry.a_row, geometry.m * geometry.c_row):
            tall = geometry._replace(m=geometry.m * extent, levels=())
            problem = operands.problem.with_geometry(tall)
            yield " reshaped", replace(operands, problem=problem, layouts=layouts(problem, tall))


ROUTES: dict[str, Callable[[Operands, Target], Routes]] = {
    "gemmtune": _gemmtune,
    "numpy": _numpy,
    "torch": _torch,
    "cublas": _cublas,
}
