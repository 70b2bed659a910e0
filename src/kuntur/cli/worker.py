"""worker."""

import click


@click.group()
def worker() -> None:
    """worker"""
