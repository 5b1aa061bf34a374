"""What the simulator will charge for a forest, predicted from present positions and velocities."""
