"""Train the speaker, the model that generates referring expressions."""
