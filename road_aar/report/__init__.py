"""Output for people to read: the HTML report, the attention video, previews and model cards."""
