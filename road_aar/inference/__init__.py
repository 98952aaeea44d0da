"""From models and clips to scores."""
