"""What is known of an attempt and a run, as it is observed and as it is stored."""
