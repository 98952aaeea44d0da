"""The kinds of dataset that `--data` accepts."""
