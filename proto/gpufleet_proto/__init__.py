"""The one model of facts and verdicts, and the RPCs that carry them."""

__version__ = "0.3.0"
