"""The operations that a program computes with, each with its effects and the types that it takes.

A narrow float is only storage here: it is loaded, stored, selected and bitcast, and never computed with.
An operation never changes once it is made, so the programs before and after a pass share most of theirs.
"""

from forgec.ir.operations.base import *  # noqa: F403
from forgec.ir.operations.checks import *  # noqa: F403
from forgec.ir.operations.external import *  # noqa: F403
from forgec.ir.operations.memory import *  # noqa: F403
from forgec.ir.operations.numbers import *  # noqa: F403
