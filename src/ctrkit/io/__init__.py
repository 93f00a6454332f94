"""Files and frames to a stream of Arrow batches, and scores back to files."""
