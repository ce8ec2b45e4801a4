"""`envspec bisect`: trying mixtures of a good and a bad environment, until one change is left."""
