"""What differs when several processes train one model. They take the steps that one would."""
