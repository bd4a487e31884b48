"""A recommender with accurate lists, fair exposure, and proof of both."""
