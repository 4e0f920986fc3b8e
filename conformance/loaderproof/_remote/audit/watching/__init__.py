"""What `loaderproof watch` loads into each Python process of a job."""
