"""vm."""

import click


@click.group()
def vm() -> None:
    """vm"""
