"""Train the word tagger: corpus generation, labeling and the training loop."""
