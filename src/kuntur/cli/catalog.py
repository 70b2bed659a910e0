"""catalog."""

import click


@click.group()
def catalog() -> None:
    """catalog"""
