"""schedd."""

import click


@click.group()
def schedd() -> None:
    """schedd"""
