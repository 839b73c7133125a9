"""The planner: a pure function from config, ledger and readings to a plan. Start at plan.py."""
