"""What a run reports: rates and the bottleneck, the terminal, the record in its folder, and Prometheus."""
