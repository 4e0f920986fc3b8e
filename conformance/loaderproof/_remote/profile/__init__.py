"""What `loaderproof profile` runs beside the user's loader."""
