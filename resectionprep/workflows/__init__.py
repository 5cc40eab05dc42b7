"""Builders of Nipype workflows: wiring only. Scans arrive through each workflow's `inputnode`."""
