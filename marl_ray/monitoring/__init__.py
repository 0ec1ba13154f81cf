"""Output only: the terminal, metrics files, TensorBoard, Prometheus and trackers. It decides nothing."""
