"""What `Tensor.device` gives."""


class DeviceName(str):
    """Such as "cpu" or "cuda:0". Whatever takes a place takes this too."""

    __slots__ = ()

    @property
    def type(self) -> str:
        return self.partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        number = self.partition(":")[2]
        return int(number) if number else None
