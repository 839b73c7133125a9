"""Give each Slurm job a group for as long as it runs."""
