"""What `watch` tells others: its log, the listener, webhooks and systemd's watchdog."""
