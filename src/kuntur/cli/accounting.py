"""accounting."""

import click


@click.group()
def accounting() -> None:
    """accounting"""
