"""The driver of the benchmark. Start reading at main.py."""
