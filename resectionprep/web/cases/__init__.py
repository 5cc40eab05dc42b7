"""The cases that are uploaded to the app, which it keeps as a BIDS data set of its own."""
