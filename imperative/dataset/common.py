"""Downloading files into the data sets' cache folder, whose path is `DATA_HOME`."""

from imperative.core.errors import not_offered
from imperative.utils.download import fetch, md5file
from imperative.vision.datasets.arrays import download_folder

__all__ = ["DATA_HOME", "download", "md5file"]
__getattr__ = not_offered(__name__)

DATA_HOME = str(download_folder(""))


def download(url: str, module_name: str, md5sum: str | None, save_name: str | None = None) -> str:
    """Return the path of a file in the cache's folder `module_name`, downloading it if need be.

    The file is called `save_name`, or else as in `url`. `md5sum`, unless None, is its checksum.
    """
    return str(fetch(url, download_folder(module_name), md5sum, name=save_name))
