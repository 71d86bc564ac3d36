"""`lazuli doctor`: what a bug report needs to know about an installation."""

from torch_lazuli.doctor.checkup import Checkup, examine
from torch_lazuli.doctor.inventory import lazuli_version

__all__ = ["Checkup", "examine", "lazuli_version"]
