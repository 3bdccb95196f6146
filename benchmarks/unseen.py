"""Prints a seeded random shape list, to judge the templates on shapes that nobody looked at.

python benchmarks/unseen.py [SEED] > unseen.csv
"""

import random
import sys

#: For each family: its types, the ranges of M, N and K, and the most elements in a call's operands.
FAMILIES = {
    "tiny": (("float32", "float64", "complex64", "complex128"), (2, 8), (1, 8), (2, 8), 1e6),
    "small": (("float32", "float64"), (9, 60), (9, 60), (9, 130), 2e6),
    "attention": (("float32",), (64, 500), (40, 500), (40, 400), 3e6),
    "decode": (("float32", "bfloat16", "float16"), (1, 8), (64, 2000), (64, 1000), 4e6),
    "bf16": (("bfloat16",), (40, 600), (40, 600), (32, 600), 4e6),
    "f16": (("float16",), (40, 400), (40, 400), (32, 400), 3e6),
    "int8": (("int8",), (20, 400), (20, 400), (32, 400), 3e6),
    "large": (("float32", "float64"), (200, 1100), (200, 1100), (200, 1100), 6e6),
}
COUNTS = {"tiny": 5, "small": 5, "attention": 4, "decode": 4, "bf16": 4, "f16": 2, "int8": 3, "large": 3}

rng = random.Random(int(sys.argv[1]) if sys.argv[1:] else 0)
print("name,batch,m,n,k,dtype,transpose_a,transpose_b,broadcast")
for family, (types, *ranges, elements) in FAMILIES.items():
    for _ in range(COUNTS[family]):
        m, n, k = (round(lo * (hi / lo) ** rng.random()) for lo, hi in ranges)
        batch = max(1, int(elements * rng.uniform(0.2, 1) / (m * k + k * n + m * n)))
        layout = rng.random() < 0.2, rng.random() < 0.5, rng.choice(["", "", "", "", "", "a", "b"])
        cells = f"{family}/{m}x{n}x{k}", batch, m, n, k, rng.choice(types), *layout
        print(",".join(str(cell).lower() for cell in cells))
