"""What a case is. Its scripts are for bash, with the functions that bench.py defines."""

from dataclasses import dataclass, field

from tools.stand_in import Card


@dataclass(frozen=True)
class Case:
    name: str
    # Whether it works before any fix. This catches a case that no longer shows its fault.
    works: bool
    # What is done to a fresh copy of the install.
    script: str = ""
    # What its owner's shell has run, before activation.
    login: str = ""
    card: Card = field(default_factory=Card)
    driver: str = "580.95.05"
    # Python that uses the add-ons. With none, the install's framework is observed in detail.
    probe: str = ""
    # The distribution that a finding must name, if the probe fails.
    blames: str = ""


@dataclass(frozen=True)
class Install:
    framework: str
    script: str
    cases: tuple[Case, ...]
