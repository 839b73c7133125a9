"""What the engine asks beside a whole plan: cuts alone, checks before a raise, and the verdict."""
