"""`torch.ops.gemmtune.matmul`, through which autograd, modes, subclasses and `torch.compile` see a product.

It writes to no argument: `old` stands for what `out` held, and gives the result its shape and type.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gemmtune.dispatch import api
from gemmtune.dispatch.signature import Options
from gemmtune.torch import devices
from gemmtune.torch.tensors import is_transformed, torch_dtype, uncompiled

_NAME = "gemmtune::matmul"
_SUMMED_AS = {torch.float16: torch.float32, torch.bfloat16: torch.float32}


class _Arguments(NamedTuple):
    a: Tensor
    b: Tensor
    old: Tensor | None = None
    bias: Tensor | None = None
    alpha: Any = 1
    beta: Any = 0
    transpose_a: bool = False
    transpose_b: bool = False
    out_dtype: torch.dtype | None = None
    activation: str | None = None
    allow_tf32: bool = False

    def matrices(self) -> tuple[Tensor, Tensor]:
        """Views shaped (..., m, k) and (..., k, n)."""
        a, b = self.a, self.b
        return (
            a[None] if a.ndim == 1 else a.mT if self.transpose_a else a,
            b[:, None] if b.ndim == 1 else b.mT if self.transpose_b else b,
        )

    def as_matrix(self, result: Tensor) -> Tensor:
        result = result[..., None] if self.b.ndim == 1 else result
        return result[..., None, :] if self.a.ndim == 1 else result

    def as_result(self, matrix: Tensor) -> Tensor:
        matrix = matrix.squeeze(-2) if self.a.ndim == 1 else matrix
        return matrix.squeeze(-1) if self.b.ndim == 1 else matrix


def matmul(a: Tensor, b: Tensor, out: Any, bias: Any, alpha: Any, beta: Any, options: Options) -> Tensor:
    """`gemmtune.matmul` with all of torch's meaning. `torch.compile` traces this."""
    devices.check_tensors(a, b, out, bias)
    transpose_a, transpose_b, out_dtype, activation, allow_tf32 = options
    a, b = autocast(a, b, out)
    old = None if out is None else out.clone() if beta != 0 else out.detach()  # a gradient may need it later
    terms = bool(transpose_a), bool(transpose_b), torch_dtype(out_dtype), activation, bool(allow_tf32)
    is_for_torch = not torch.compiler.is_compiling() and is_transformed()
    result = (_by_torch if is_for_torch else _operator)(a, b, old, bias, alpha, beta, *terms)
    return result if out is None else out.copy_(result)


def is_tensor(operand: Any) -> bool:
    return isinstance(operand, Tensor)


@uncompiled
def untraced(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """Runs outside the graph, as a product of other kinds of array must."""
    return function(*arguments, **keywords)


# As `torch.compiler.disable` would mark them, but without the second that importing Dynamo takes.
vars(untraced).update(_torchdynamo_disable=True)
uncompiled(api.matmul)


def autocast(a: Tensor, b: Tensor, out: Tensor | None) -> tuple[Tensor, Tensor]:
    """As `torch.matmul` casts its operands."""
    device = a.device.type
    if out is not None or device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return a, b
    dtype = torch.get_autocast_dtype(device)
    a, b = (x.to(dtype) if x.is_floating_point() and x.dtype != torch.float64 else x for x in (a, b))
    return a, b


def _by_torch(*arguments: Any) -> Tensor:
    """The definition, in torch's operators. A registered operator would silently drop forward gradients."""
    call = _Arguments(*arguments)
    dtype = devices.result_dtype(call.a, call.b, call.old, call.out_dtype)
    summed = _SUMMED_AS.get(dtype, dtype)
    a, b = call.matrices()
    with torch.autocast(a.device.type, enabled=False):
        total = call.alpha * (a.to(summed) @ b.to(summed))
    if call.beta != 0:
        if call.old is None:
            raise ValueError(f"beta={call.beta} needs out")
        total = total + call.beta * call.as_matrix(call.old).to(summed)
    if call.bias is not None:
        total = total + call.bias.to(summed)
    if call.activation:
        total = _activation(call.activation)(total)
    return call.as_result(total).to(dtype)


def _activation(name: str) -> Any:
    known = {"relu": functional.relu, "gelu": functional.gelu, "silu": functional.silu}
    if name not in known:
        raise ValueError(f"activation must be one of {', '.join(known)}, not {name!r}")
    return known[name]


@uncompiled
def _compute(*arguments: Any) -> Tensor:
    call = _Arguments(*arguments)
    a, b, old, bias, alpha, beta = call[:6]
    with torch._C.DisableTorchFunction():
        out = None if old is None else old.new_empty(old.shape)
        if out is not None and beta != 0:
            out.copy_(old)
        return devices.multiply(a, b, out, bias, alpha, beta, Options._make(call[6:]))


def _fake(*arguments: Any) -> Tensor:
    call = _Arguments(*arguments)
    dtype = devices.result_dtype(call.a, call.b, call.old, call.out_dtype)
    if call.old is not None:
        return call.old.new_empty(call.old.shape)
    a, b = call.matrices()
    torch._check_value(a.shape[-1] == b.shape[-2], lambda: f"cannot multiply shapes {a.shape} and {b.shape}")
    rows, columns = [a.shape[-2]] * (call.a.ndim > 1), [b.shape[-1]] * (call.b.ndim > 1)
    return a.new_empty([*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *rows, *columns], dtype=dtype)


def _save(ctx: Any, inputs: tuple, output: Tensor) -> None:
    call = _Arguments(*inputs)
    ctx.terms = call[4:]
    ctx.save_for_backward(
        call.a,
        call.b,
        call.old if call.beta != 0 else None,
        call.bias,
        output if call.activation == "relu" else None,
    )


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    *operands, output = ctx.saved_tensors
    call = _Arguments(*operands, *ctx.terms)
    if call.activation == "relu":
        gradient = torch.ops.aten.threshold_backward(gradient, output, 0)
    elif call.activation:
        gradient = gradient * _slope(call, _SUMMED_AS.get(gradient.dtype, gradient.dtype)).to(gradient.dtype)

    def product(left: Tensor, right: Tensor) -> Tensor:
        terms = _conjugate(call.alpha), 0, False, False, None, None, call.allow_tf32
        return _operator(left.to(gradient.dtype), right.to(gradient.dtype), None, None, *terms)

    (a, b), matrix = call.matrices(), call.as_matrix(gradient)
    for_a = for_b = for_old = for_bias = None
    needs = (*ctx.needs_input_grad, False, False)  # the dispatcher leaves out trailing defaults
    if needs[0]:
        for_a = product(matrix, b.mH).sum_to_size(a.shape)
        for_a = for_a[0] if call.a.ndim == 1 else for_a.mT if call.transpose_a else for_a
    if needs[1]:
        if b.ndim == 2 and a.shape[:-1] == matrix.shape[:-1]:  # one tall product sums over the batch
            for_b = product(a.flatten(0, -2).mH, matrix.flatten(0, -2))
        else:
            for_b = product(a.mH, matrix).sum_to_size(b.shape)
        for_b = for_b[:, 0] if call.b.ndim == 1 else for_b.mT if call.transpose_b else for_b
    if needs[2] and call.old is not None:
        for_old = gradient * _conjugate(call.beta)
    if needs[3] and call.bias is not None:
        for_bias = matrix.sum_to_size(call.bias.shape)
    gradients = map(_like, (for_a, for_b, for_old, for_bias), operands)
    return (*gradients, *[None] * len(ctx.terms))[: len(ctx.needs_input_grad)]


def _slope(call: _Arguments, dtype: torch.dtype) -> Tensor:
    """The activation's derivative. Its input was never stored, so the product is made again."""
    old = None if call.old is None else call.old.to(dtype)
    x = _operator(*call._replace(old=old, out_dtype=dtype, activation=None))
    if call.activation == "gelu":
        return torch.special.ndtr(x) + x * torch.exp(-0.5 * x * x) * (2 * torch.pi) ** -0.5
    sigmoid = torch.sigmoid(x)
    return sigmoid * (1 + x * (1 - sigmoid))


def _conjugate(number: Any) -> Any:
    return number.conjugate() if isinstance(number, complex) else number


def _like(gradient: Tensor | None, operand: Any) -> Tensor | None:
    if gradient is None:
        return None
    return (gradient if operand.is_complex() else gradient.real).to(operand.dtype)


torch.library.define(
    _NAME,
    "(Tensor a, Tensor b, Tensor? old=None, Tensor? bias=None, Scalar alpha=1, Scalar beta=0,"
    " bool transpose_a=False, bool transpose_b=False, ScalarType? out_dtype=None, str? activation=None,"
    " bool allow_tf32=False) -> Tensor",
    tags=(torch.Tag.pt2_compliant_tag,),
)
torch.library.impl(_NAME, "default", _compute)
torch.library.register_fake(_NAME, _fake)
torch.library.register_autograd(_NAME, _backward, setup_context=_save)
_operator = torch.ops.gemmtune.matmul.default
