"""Kuntur: the layer that turns HTCondor into a grid."""
