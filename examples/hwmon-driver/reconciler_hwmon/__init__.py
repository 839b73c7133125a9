"""An example driver and meter for reconciler: power caps in Linux's hwmon files."""
