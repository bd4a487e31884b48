"""The sequence model: a transformer that predicts each user's next item from their latest ones."""
