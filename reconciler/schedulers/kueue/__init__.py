"""Keep a cluster's Kueue objects equal to the site's allocations: `survey` reads, and `carry_out` writes."""
