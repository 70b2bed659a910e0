"""daemon."""

import click


@click.group()
def daemon() -> None:
    """daemon"""
