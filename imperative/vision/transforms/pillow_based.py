"""Earlier pickles name this module."""

from imperative.vision.transforms import *  # noqa: F403
