"""Cap GPUs and CPUs, and read meters, over Redfish."""
