"""The pilot. It runs on worker nodes: standard library only, Python 3.9."""
