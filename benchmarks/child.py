"""Unpickles a function from standard input and calls it, importing only its dependencies."""

import logging
import pickle
import sys

logging.getLogger("sqlml").setLevel(logging.ERROR)
print(pickle.load(sys.stdin.buffer)())
