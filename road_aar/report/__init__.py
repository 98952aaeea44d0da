"""Things to look at: the HTML report, the attention video and previews."""
