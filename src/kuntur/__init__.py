"""Kuntur: the layer that turns HTCondor into a grid."""

import atexit
import gc

# Looking for garbage among the modules, as they load and again at the end, takes a fifth of a program's start.
gc.set_threshold(50_000)
atexit.register(gc.freeze)
