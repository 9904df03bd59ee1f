"""What all team learners share."""
