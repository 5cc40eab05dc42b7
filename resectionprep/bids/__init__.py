"""What a run was asked to do, finding its scans, and naming and reading its derivatives."""
