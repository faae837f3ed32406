"""Thousands of devices in one process: the real agent, on real broker connections, with stores in memory."""

from maskwire_cli.simulator.fleet import Census, Plan, simulate

__all__ = ["Census", "Plan", "simulate"]
