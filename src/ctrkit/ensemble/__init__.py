"""What a trained model is: its members, their blend, its calibration, and its file."""
