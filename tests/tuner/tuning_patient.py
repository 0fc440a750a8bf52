"""An object for a worker to hold. It imports little, so that its processes start quickly."""

import ctypes
import os

from tilewright.base.errors import TilewrightError


class Patient:
    def __init__(self, total):
        self.total = total

    def add(self, number):
        self.total += number
        return self.total

    def process(self):
        return os.getpid()

    def refuse(self):
        raise TilewrightError("too much", "less")

    def crash(self):
        ctypes.string_at(0)

    def hang(self):
        ctypes.CDLL(None).sleep(600)

    def hang_with_open(self, path):
        os.write(os.open(path, os.O_WRONLY), b"!")
        self.hang()
