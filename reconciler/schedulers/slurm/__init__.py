"""Learn of Slurm's jobs, from the environment of a hook and from `squeue`."""
