"""Laboratory files in, and jaxrc's own files in and out."""
