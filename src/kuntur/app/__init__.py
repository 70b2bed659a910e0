"""The whole configuration, and an instance assembled from its roles."""
