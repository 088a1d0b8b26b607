"""`refexp evaluate`: run labeled cases, compute metrics and write the report."""
