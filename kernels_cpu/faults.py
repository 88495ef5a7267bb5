"""Errors about an array's values, for both devices. Each takes a value and its position."""


class DomainError(ValueError):
    """A value for which an op is not defined. Users get it as a ValueError that names the op."""


def zero_divisor(value: int = 0, position: int = 0) -> Exception:
    return ZeroDivisionError("an integer divisor is 0; cast to float to get inf or NaN")


def negative_power(value: int, position: int = 0) -> Exception:
    return ZeroDivisionError(f"an integer to the power {value} is no integer; cast to float")


def bad_index(value: int, position: int, size: int) -> Exception:
    return IndexError(
        f"index {value} is out of range for an axis of size {size}; "
        f"expected {-size} <= index < {size}"
    )


def bad_label(value: int, position: int, classes: int, ignore_index: int | None) -> Exception:
    or_ignored = "" if ignore_index is None else f", or ignore_index ({ignore_index})"
    return IndexError(
        f"label {value} at position {position} is out of range for {classes} classes; "
        f"expected 0 <= label < {classes}{or_ignored}"
    )


def out_of_range(value: int, position: int, size: int, noun: str) -> Exception:
    return IndexError(
        f"{noun} {value} at position {position} is out of range; expected 0 <= {noun} < {size}"
    )
