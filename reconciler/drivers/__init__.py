"""Drivers, each of which reads and writes one kind of device. They decide nothing: the planner chooses the caps."""
