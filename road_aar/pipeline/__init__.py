"""A recipe from start to end: what it will take, the run itself, and how its parts compare."""
