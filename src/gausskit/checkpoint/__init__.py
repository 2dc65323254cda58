"""Checkpoints on disk, behind the protocols of `gausskit.resume`."""
