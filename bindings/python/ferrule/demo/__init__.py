"""``ferrule demo``: two processes train one model, until one of them is told to stop."""

from ferrule.demo.supervisor import main

__all__ = ["main"]
