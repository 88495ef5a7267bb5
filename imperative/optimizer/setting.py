"""An optimizer's settings as attributes."""

from typing import Any

from imperative.core.modes import note_graph_break


class Setting:
    """The attribute under which Paddle keeps a setting, and through which scripts change it.

    `key` is the constructor's name for it, and `checked` its name once `_check` has run. Groups
    with a value of their own keep that.
    """

    def __init__(self, key: str, checked: str | None = None) -> None:
        self.key, self.checked = key, checked or key

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def _is_known(self, optimizer: Any) -> bool:
        """Otherwise it is a plain attribute of a user's subclass."""
        return self.key in vars(optimizer).get("_defaults", ())

    def _as_checked(self, optimizer: Any, value: Any) -> Any:
        optimizer._check(settings := {**optimizer._defaults, self.key: value})  # noqa: SLF001
        return settings[self.checked]

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        if optimizer is None:
            return self
        if self.name in vars(optimizer):
            return vars(optimizer)[self.name]
        if not self._is_known(optimizer):
            raise AttributeError(f"{type(optimizer).__name__} has no {self.name}")
        return self._as_checked(optimizer, optimizer._defaults[self.key])  # noqa: SLF001

    def __set__(self, optimizer: Any, value: Any) -> None:
        if not self._is_known(optimizer):
            vars(optimizer)[self.name] = value
            return
        note_graph_break("changes an optimizer's settings")
        defaults = optimizer._defaults  # noqa: SLF001
        old, new = (self._as_checked(optimizer, x) for x in (defaults[self.key], value))
        for settings in optimizer._settings_of.values():  # noqa: SLF001
            if repr(settings[self.checked]) == repr(old):  # regularizers have no ==
                settings[self.checked] = new
        defaults[self.key] = value
        vars(optimizer).pop(self.name, None)
