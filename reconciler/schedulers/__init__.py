"""Talk to Slurm and to Kubernetes: learn of their jobs, and write Kueue's objects."""
