"""Records of what a loader delivered: writing them inside a job, and reading them back."""
