from support.case import Case

CASES = [
    Case(
        "multiply_",
        lambda x, y: (x + 1).multiply_(y).add_(x),
        lambda x, y: (x + 1) * y + x,
        [(3, 4), (4,)],
    ),
]
