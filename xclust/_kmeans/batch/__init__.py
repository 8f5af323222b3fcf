"""Many independent problems of one shape, as the replicates of one Lloyd's iteration."""
