"""Running models on clips and longer footage to get scores, and exporting models to other runtimes."""
