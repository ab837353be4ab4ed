"""The particle worlds (MPE), and the parts from which a scenario of your own is made."""

from .bodies import Agents, Landmarks, State
from .scenario import Scenario
from .view import PartiallyObservable, View

__all__ = ["Agents", "Landmarks", "PartiallyObservable", "Scenario", "State", "View"]
