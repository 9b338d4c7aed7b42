"""The environments that the oracle installs."""

from tools.oracle.cases import addons, frameworks, modules, projects

INSTALLS = (*frameworks.INSTALLS, *addons.INSTALLS, *projects.INSTALLS, *modules.INSTALLS)
