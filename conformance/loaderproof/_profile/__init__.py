"""`loaderproof profile`: how long a user's loader keeps training waiting, why, and what helps."""
