import torch


def whole(*shape, dtype=torch.float32):
    """Small whole numbers, whose products are exact in any order of summation."""
    values = torch.randint(0 if dtype == torch.uint8 else -3, 4, shape).to(dtype)
    return values + 1j * torch.randint(-3, 4, shape) if dtype.is_complex else values


def heads(batch=2, count=3, tokens=20, width=16, dtype=torch.float32):
    """Attention heads as models have them: a view of (batch, tokens, count × width)."""
    return whole(batch, tokens, count, width, dtype=dtype).transpose(1, 2)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


class Tagged(torch.Tensor):
    pass
