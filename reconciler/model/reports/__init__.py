"""What the commands report, beside a Plan."""
