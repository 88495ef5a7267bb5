"""With this folder on PYTHONPATH, each Python process takes the stand-in for NVIDIA's driver."""

import stand_in_driver

stand_in_driver.install()
