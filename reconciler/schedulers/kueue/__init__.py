"""Keep a cluster's Kueue objects equal to the site's allocations: `plan_writes` reads, and `apply_writes` writes."""
