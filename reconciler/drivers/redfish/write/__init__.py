"""Write caps and workload profiles, and read them back."""
