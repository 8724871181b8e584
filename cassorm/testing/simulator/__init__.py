"""A deterministic model of a three-replica Cassandra cluster, and of the processes that use it.

It runs any `Steps`, in simulated time. Every choice comes from one `random.Random`, so a seed replays a run.
"""

from cassorm.testing.simulator.faults import Faults
from cassorm.testing.simulator.processes import Process, Task
from cassorm.testing.simulator.scheduler import Livelock
from cassorm.testing.simulator.simulation import Simulation

__all__ = ["Faults", "Livelock", "Process", "Simulation", "Task"]
