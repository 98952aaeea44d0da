"""The command line: argument parsing and printed messages. Only the commands that run a model import torch."""
