"""Training the cavity networks on a centre's own scans and masks."""
