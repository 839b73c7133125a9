"""Turn what was decided into a Plan: actions, reports, diagnostics and the next ledger."""
