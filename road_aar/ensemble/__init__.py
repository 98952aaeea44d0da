"""Ensembles: recipes that say which models to train, and the fusion of those models' scores."""
