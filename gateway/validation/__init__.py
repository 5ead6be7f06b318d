"""The checks and warnings that manifests, the console and the operator API share."""
