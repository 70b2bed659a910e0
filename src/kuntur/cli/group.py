"""group."""

import click


@click.group()
def group() -> None:
    """group"""
