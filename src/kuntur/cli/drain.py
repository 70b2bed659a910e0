"""drain."""

import click


@click.group()
def drain() -> None:
    """drain"""
