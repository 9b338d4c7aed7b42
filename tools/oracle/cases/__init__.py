"""The environments that the oracle installs."""

from tools.oracle.cases import addons, frameworks, projects

INSTALLS = (*frameworks.INSTALLS, *addons.INSTALLS, *projects.INSTALLS)
