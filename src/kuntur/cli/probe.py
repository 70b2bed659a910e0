"""probe."""

import click


@click.group()
def probe() -> None:
    """probe"""
