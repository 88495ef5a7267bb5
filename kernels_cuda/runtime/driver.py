"""The only module that calls NVIDIA's driver.

It uses each card's primary context and default stream, as numba-cuda and most other libraries do.
"""

from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver
from numpy.typing import NDArray

from kernels_cuda.runtime import toolkit
from kernels_cuda.runtime.compilation import Variant, binary_of
from kernels_cuda.runtime.device import Device, Triple
from kernels_cuda.runtime.memory import in_units

_DEFAULT_STREAM = 0


def _checked(result: tuple[Any, ...]) -> Any:
    """A call gives its status, then its results."""
    if result[0] != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver reported {result[0].name}")
    return result[1] if len(result) == 2 else result[1:]


def _is_full(result: tuple[Any, ...]) -> bool:
    return result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY


def card_count() -> int:
    if (started := driver.cuInit(0))[0] == driver.CUresult.CUDA_ERROR_NO_DEVICE:
        return 0
    _checked(started)
    return int(_checked(driver.cuDeviceGetCount()))


def version() -> str:
    """The newest CUDA that the driver supports."""
    number = _checked(driver.cuDriverGetVersion())
    return f"{number // 1000}.{number % 1000 // 10}"


class Card(Device):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._handle = _checked(driver.cuDeviceGet(index))
        self._context: Any = None  # made on first use, since it takes hundreds of megabytes
        self.name = _checked(driver.cuDeviceGetName(128, self._handle)).split(b"\0")[0].decode()
        self.processors = self._attribute("MULTIPROCESSOR_COUNT")
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{n}") for n in ("MAJOR", "MINOR"))
        self.capability = major, minor

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(driver.cuDeviceGetAttribute(attribute, self._handle)))

    def open(self) -> None:
        self.expect_own_process()
        if self._context is None:
            self._context = _checked(driver.cuDevicePrimaryCtxRetain(self._handle))

    def _call(self, function: Any, *arguments: Any) -> Any:
        """The context is set every time: each thread has its own, and other libraries set it."""
        self.open()
        _checked(driver.cuCtxSetCurrent(self._context))
        return function(*arguments)

    def description(self) -> str:
        memory = in_units(_checked(driver.cuDeviceTotalMem(self._handle)))
        return "{}, compute capability {}.{}, {}, driver for CUDA {}; kernels are {}".format(
            self.name, *self.capability, memory, version(), toolkit.description(self.capability)
        )

    def _with_room(self, function: Any, *arguments: Any) -> Any:
        """For calls that take memory of their own, which the pool may be holding."""
        if _is_full(result := self._call(function, *arguments)):
            self.pool.release()
            result = self._call(function, *arguments)
        if _is_full(result):
            raise self.pool.shortage("loading a kernel needs more")
        return _checked(result)

    def allocate(self, size: int) -> int | None:
        result = self._call(driver.cuMemAlloc, size)
        return None if _is_full(result) else int(_checked(result))

    def free(self, address: int) -> None:
        self.wait()  # for kernels that still use it
        _checked(self._call(driver.cuMemFree, address))

    def free_and_total(self) -> tuple[int, int]:
        free, total = _checked(self._call(driver.cuMemGetInfo))
        return free, total

    def owns(self, address: int) -> bool:
        ordinal = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, index = driver.cuPointerGetAttribute(ordinal, address)
        return bool(status == driver.CUresult.CUDA_SUCCESS and index == self.index)

    def upload(self, address: int, host: NDArray[Any]) -> None:
        # From pageable memory, the driver takes a copy before it returns.
        arguments = address, host.ctypes.data, host.nbytes, _DEFAULT_STREAM
        _checked(self._call(driver.cuMemcpyHtoDAsync, *arguments))

    def download(self, host: NDArray[Any], address: int) -> None:
        _checked(self._call(driver.cuMemcpyDtoH, host.ctypes.data, address, host.nbytes))

    def load(self, variant: Variant) -> Any:
        entry, image = binary_of(variant, self.capability)
        module = self._with_room(driver.cuModuleLoadData, image)
        return self._with_room(driver.cuModuleGetFunction, module, entry.encode())

    def shared_room(self, function: Any) -> int:
        """A kernel that does not ask gets 48 KB in all."""
        names = driver.CUfunction_attribute
        static = names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        dynamic = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        room = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        room -= _checked(self._call(driver.cuFuncGetAttribute, static, function))
        _checked(self._call(driver.cuFuncSetAttribute, function, dynamic, room))
        return room

    def launch(
        self,
        function: Any,
        grid: Triple,
        block: Triple,
        parameters: int,
        arrays: Sequence[Any],
        shared_bytes: int = 0,
    ) -> None:
        arguments = function, *grid, *block, shared_bytes, _DEFAULT_STREAM, parameters, 0
        _checked(self._call(driver.cuLaunchKernel, *arguments))

    def wait(self) -> None:
        _checked(self._call(driver.cuCtxSynchronize))
